#include "tasks/intervals.h"

#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <optional>
#include <unordered_set>

#include "tasks/outcomes.h"

namespace flashcaps::tasks {
namespace {

constexpr double kZ = 1.959963984540054;
// With fewer on one side, the images' own spread says too little of an AUC's.
constexpr int64_t kEnoughForDeLong = 20;

Interval covering(const Interval& one, const std::optional<Interval>& other) {
  return other ? Interval{std::min(one[0], (*other)[0]), std::max(one[1], (*other)[1])} : one;
}

// Where `holds`, which is true at `inside` and false at `outside`, changes.
template <class Test>
double edge_between(double inside, double outside, const Test& holds) {
  while (std::abs(outside - inside) > 1e-6) {
    const double middle = (inside + outside) / 2;
    (holds(middle) ? inside : outside) = middle;
  }
  return outside;
}

// The variance of a sum of the images' influences, and how many independent terms it has: a group is one.
std::pair<double, double> variance_by_group(std::span<const double> influences, std::span<const int32_t> groups) {
  std::map<int32_t, double> of_groups;
  double squares = 0;
  double units = 0;
  for (size_t image = 0; image < influences.size(); ++image) {
    if (!groups.empty() && groups[image] >= 0) {
      of_groups[groups[image]] += influences[image];
    } else {
      squares += influences[image] * influences[image];
      ++units;
    }
  }
  for (const auto& [group, influence] : of_groups) squares += influence * influence;
  units += static_cast<double>(of_groups.size());
  return {units > 1 ? squares * units / (units - 1) : 0, units};
}

// On the scale of logits. A perfect ranking shows no spread, however few its images, and so has none.
std::optional<Interval> delong_interval(double auc, std::span<const double> influences,
                                        std::span<const int32_t> groups) {
  const auto [variance, units] = variance_by_group(influences, groups);
  if (auc <= 0 || auc >= 1 || variance == 0) return std::nullopt;
  const double reach = critical_t(units - 1) * std::sqrt(variance) / (auc * (1 - auc));
  const auto moved = [&](double by) { return 1 / (1 + (1 - auc) / auc * std::exp(-by)); };
  return Interval{moved(-reach), moved(reach)};
}

// The true AUCs from which this one is not too far, by Hanley and McNeil's variance in the symmetric form
// of Newcombe (2006). It needs only the counts.
Interval newcombe_interval(double auc, Sides sides) {
  const auto pairs = static_cast<double>(sides.positives * sides.negatives);
  const double others = static_cast<double>(sides.positives + sides.negatives) / 2 - 1;
  // The AUC of one or two images is skewed, and needs more than a normal distribution's 1.96 deviations.
  const double reach = critical_t(10 * static_cast<double>(sides.fewer()));
  const auto is_plausible = [&](double truth) {
    const double variance = truth * (1 - truth) * (1 + others * ((1 - truth) / (2 - truth) + truth / (1 + truth)));
    return std::abs(auc - truth) <= reach * std::sqrt(variance / pairs);
  };
  return {edge_between(auc, 0, is_plausible), edge_between(auc, 1, is_plausible)};
}

// By Abramowitz and Stegun's formulas 26.7.3 and 26.7.4.
double tail_at_whole_freedom(double t, int64_t freedom) {
  const double angle = std::atan(std::abs(t) / std::sqrt(static_cast<double>(freedom)));
  const double squared_cosine = std::pow(std::cos(angle), 2);
  double term = freedom % 2 == 1 ? std::cos(angle) : 1;
  double series = 0;
  for (int64_t power = freedom % 2; power <= freedom - 2; power += 2) {
    series += term;
    term *= squared_cosine * static_cast<double>(power + 1) / static_cast<double>(power + 2);
  }
  const double inside =
      freedom % 2 == 1 ? (angle + std::sin(angle) * series) * 2 / std::numbers::pi : std::sin(angle) * series;
  return std::clamp(1 - inside, 0.0, 1.0);
}

}  // namespace

Interval wilson_interval(double share, double count) {
  const double centre = share + kZ * kZ / (2 * count);
  const double reach = kZ * std::sqrt((share * (1 - share) + kZ * kZ / (4 * count)) / count);
  const double scale = 1 + kZ * kZ / count;
  return {std::clamp((centre - reach) / scale, 0.0, share), std::clamp((centre + reach) / scale, share, 1.0)};
}

double tail_of_t(double t, double freedom) {
  constexpr double kAsGoodAsNormal = 1000;
  freedom = std::clamp(freedom, 1.0, kAsGoodAsNormal);
  const auto whole = static_cast<int64_t>(freedom);
  return std::lerp(tail_at_whole_freedom(t, whole), tail_at_whole_freedom(t, whole + 1),
                   freedom - static_cast<double>(whole));
}

double critical_t(double freedom) {
  return edge_between(1.9, 13, [&](double t) { return tail_of_t(t, freedom) > 0.05; });
}

// With groups, the count is Korn and Graubard's: that of the images over the design effect, and less if groups are few.
Interval accuracy_interval(const Outcomes& outcomes) {
  const auto images = static_cast<double>(outcomes.size());
  std::vector<double> influences(outcomes.size());
  for (int64_t image = 0; image < outcomes.size(); ++image)
    influences[image] = outcomes.truth[image] == outcomes.predicted[image] ? 1 : 0;
  const double accuracy = std::accumulate(influences.begin(), influences.end(), 0.0) / images;
  for (double& influence : influences) influence = (influence - accuracy) / images;
  const auto [variance, units] = variance_by_group(influences, outcomes.groups);
  // Groups that all score the same show no spread, however few they are.
  if (units == images || variance < 1e-18) return wilson_interval(accuracy, units / outcomes.variance_factor);
  const double worth = std::min(accuracy * (1 - accuracy) / variance, images) / outcomes.variance_factor;
  return wilson_interval(accuracy, worth * std::pow(kZ / critical_t(units - 1), 2));
}

Sides sides_of(std::span<const int64_t> own_images, const Outcomes& outcomes) {
  std::array<std::unordered_set<int32_t>, 2> groups;
  std::array<int64_t, 2> counts{};
  auto next_own = own_images.begin();
  for (int64_t image = 0; image < outcomes.size(); ++image) {
    const bool is_own = next_own != own_images.end() && *next_own == image;
    if (is_own) ++next_own;
    const int32_t group = outcomes.groups.empty() ? -1 : outcomes.groups[image];
    if (group < 0 || groups.at(is_own ? 0 : 1).insert(group).second) ++counts.at(is_own ? 0 : 1);
  }
  const auto worth = [&](int64_t count) {
    return static_cast<int64_t>(std::ceil(static_cast<double>(count) / outcomes.variance_factor));
  };
  return {worth(counts[0]), worth(counts[1])};
}

Interval auc_interval(double auc, std::span<const double> influences, std::span<const int32_t> groups, Sides sides) {
  const std::optional<Interval> delongs = delong_interval(auc, influences, groups);
  return delongs && sides.fewer() > kEnoughForDeLong ? *delongs : covering(newcombe_interval(auc, sides), delongs);
}

// Where a class has few images, the classes' own intervals are added in quadrature too, each side for itself.
Interval mean_auc_interval(std::span<const Estimate> areas, std::span<const double> influences,
                           std::span<const int32_t> groups, int64_t fewest) {
  const auto count = static_cast<double>(areas.size());
  double total = 0;
  double below = 0;
  double above = 0;
  for (const auto& [auc, interval] : areas) {
    total += auc;
    below = std::hypot(below, auc - interval[0]);
    above = std::hypot(above, interval[1] - auc);
  }
  const std::optional<Interval> delongs = delong_interval(total / count, influences, groups);
  if (delongs && fewest > kEnoughForDeLong) return *delongs;
  return covering({(total - below) / count, (total + above) / count}, delongs);
}

}  // namespace flashcaps::tasks
