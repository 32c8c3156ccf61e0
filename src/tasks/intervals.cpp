#include "tasks/intervals.h"

#include <cmath>
#include <map>
#include <numbers>
#include <ranges>

#include "base/random.h"
#include "base/statistics.h"
#include "tasks/outcomes.h"

namespace flashcaps::tasks {
namespace {

Interval wilson_interval(double share, double count) {
  constexpr double kZ = 1.959963984540054;
  const double centre = share + kZ * kZ / (2 * count);
  const double reach = kZ * std::sqrt((share * (1 - share) + kZ * kZ / (4 * count)) / count);
  const double scale = 1 + kZ * kZ / count;
  return {std::clamp((centre - reach) / scale, 0.0, share), std::clamp((centre + reach) / scale, share, 1.0)};
}

struct GroupScore {
  double right = 0;
  double images = 0;
};

// The percentile bootstrap, over whole groups.
Interval resampled_interval(const std::vector<GroupScore>& groups) {
  constexpr int64_t kResamples = 2000;
  std::vector<double> accuracies;
  for (int64_t resample = 0; resample < kResamples; ++resample) {
    const Random draws = Random(0)["groups"][resample];
    GroupScore total;
    for (int64_t draw = 0; draw < std::ssize(groups); ++draw) {
      const GroupScore& group = groups[draws[draw].below(std::ssize(groups))];
      total = {total.right + group.right, total.images + group.images};
    }
    accuracies.push_back(total.right / total.images);
  }
  std::ranges::sort(accuracies);
  // Groups that all score the same show no spread, however few they are.
  if (accuracies.front() == accuracies.back())
    return wilson_interval(accuracies.front(), static_cast<double>(groups.size()));
  return {accuracies[kResamples / 40], accuracies[kResamples - 1 - kResamples / 40]};
}

// An image without a group is one of its own.
int64_t unit_of(std::span<const int32_t> groups, int64_t image) {
  return !groups.empty() && groups[image] >= 0 ? groups[image] : -1 - image;
}

bool has_groups(std::span<const int32_t> groups) {
  return std::ranges::any_of(groups, [](int32_t group) { return group >= 0; });
}

// The chance that Student's t lies beyond ±t, by Abramowitz and Stegun's formulas 26.7.3 and 26.7.4.
double tail_of_t(double t, int64_t freedom) {
  const double angle = std::atan(std::abs(t) / std::sqrt(static_cast<double>(freedom)));
  double term = freedom % 2 == 1 ? std::cos(angle) : 1;
  double series = 0;
  for (int64_t power = freedom % 2; power <= freedom - 2; power += 2) {
    series += term;
    term *= std::pow(std::cos(angle), 2) * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  const double inside =
      freedom % 2 == 1 ? (angle + std::sin(angle) * series) * 2 / std::numbers::pi : std::sin(angle) * series;
  return std::clamp(1 - inside, 0.0, 1.0);
}

double critical_t(int64_t freedom) {
  double low = 1.9;
  double high = 13;
  while (high - low > 1e-6)
    (tail_of_t((low + high) / 2, std::clamp<int64_t>(freedom, 1, 1000)) > 0.05 ? low : high) = (low + high) / 2;
  return low;
}

}  // namespace

Interval accuracy_interval(const Outcomes& outcomes) {
  std::map<int64_t, GroupScore> by_group;
  const bool grouped = has_groups(outcomes.groups);
  double right = 0;
  for (int64_t image = 0; image < outcomes.size(); ++image) {
    const double is_right = outcomes.truth[image] == outcomes.predicted[image] ? 1 : 0;
    right += is_right;
    if (!grouped) continue;
    GroupScore& group = by_group[unit_of(outcomes.groups, image)];
    group = {group.right + is_right, group.images + 1};
  }
  const auto images = static_cast<double>(outcomes.size());
  const Interval plain = wilson_interval(right / images, images);
  if (!grouped) return plain;
  const auto of_groups = std::views::values(by_group);
  const auto [low, high] = resampled_interval({of_groups.begin(), of_groups.end()});
  return {std::min(low, plain[0]), std::max(high, plain[1])};
}

Interval auc_interval(double auc, std::span<const double> influences, std::span<const int32_t> groups, double fewer) {
  std::map<int32_t, double> of_groups;
  double variance = 0;
  int64_t units = 0;
  for (int64_t image = 0; image < std::ssize(influences); ++image) {
    if (unit_of(groups, image) >= 0) {
      of_groups[groups[image]] += influences[image];
    } else {
      variance += influences[image] * influences[image];
      ++units;
    }
  }
  for (const auto& [group, influence] : of_groups) variance += influence * influence;
  units += std::ssize(of_groups);
  // A perfect ranking shows no spread, however few its images.
  if (auc <= 0 || auc >= 1 || variance == 0 || units < 2)
    return wilson_interval(auc, std::min(fewer, static_cast<double>(units)));
  const double reach = critical_t(units - 1) *
                       std::sqrt(variance * static_cast<double>(units) / static_cast<double>(units - 1)) /
                       (auc * (1 - auc));
  const auto moved = [&](double by) { return 1 / (1 + (1 - auc) / auc * std::exp(-by)); };
  return {moved(-reach), moved(reach)};
}

Jackknife jackknife(const Outcomes& outcomes, std::span<const uint64_t> units,
                    const std::function<double(const Outcomes&)>& metric) {
  constexpr int64_t kMostBlocks = 50;
  std::map<uint64_t, int64_t> blocks;
  for (const uint64_t unit : units) blocks.emplace(unit, 0);
  const int64_t count = std::min(kMostBlocks, std::ssize(blocks));
  for (int64_t at = 0; auto& [unit, block] : blocks) block = at++ % count;
  Jackknife result{metric(outcomes)};
  for (int64_t block = 0; count > 1 && block < count; ++block)
    result.without_block.push_back(
        metric(outcomes.where([&](int64_t image) { return blocks.at(units[image]) != block; })));
  return result;
}

Difference paired_difference(std::span<const Jackknife> first, std::span<const Jackknife> second, double between_runs) {
  double difference = 0;
  std::vector<double> without_block;
  for (const auto& [runs, sign] : {std::pair(first, -1.0), std::pair(second, 1.0)}) {
    const double weight = sign / static_cast<double>(runs.size());
    for (const Jackknife& run : runs) {
      difference += weight * run.value;
      without_block.resize(std::max(without_block.size(), run.without_block.size()));
      for (size_t block = 0; block < run.without_block.size(); ++block)
        without_block[block] += weight * (run.without_block[block] - run.value);
    }
  }
  const int64_t freedom = std::ssize(without_block) - 1;
  if (freedom < 1) return {difference, {-1, 1}, 1};
  const double spread = deviation_of(without_block).value_or(0) * static_cast<double>(freedom);
  const double error = std::sqrt(spread * spread / static_cast<double>(freedom + 1) + between_runs);
  if (error < 1e-12) return {difference, {difference, difference}, std::abs(difference) < 1e-12 ? 1.0 : 0.0};
  const double reach = critical_t(freedom) * error;
  return {difference, {difference - reach, difference + reach}, tail_of_t(difference / error, freedom)};
}

}  // namespace flashcaps::tasks
