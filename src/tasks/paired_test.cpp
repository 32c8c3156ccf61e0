#include "tasks/paired_test.h"

#include <map>

#include "base/statistics.h"
#include "tasks/metrics.h"
#include "tasks/outcomes.h"
#include "tasks/ranking.h"

namespace flashcaps::tasks {
namespace {

// A sum of independent variances, with Welch and Satterthwaite's degrees of freedom.
class SummedVariance {
 public:
  void add(double variance, double freedom) {
    sum_ += variance;
    uncertainty_ += variance * variance / freedom;
  }
  double sum() const { return sum_; }
  double freedom() const { return uncertainty_ > 0 ? sum_ * sum_ / uncertainty_ : INFINITY; }

 private:
  double sum_ = 0;
  double uncertainty_ = 0;
};

// A mean over classes weighs a rare one as much as any, so its variance rests on that class's few images.
void allow_for_rare_classes(const Outcomes& outcomes, Jackknife& result) {
  SummedVariance of_classes;
  const auto classes = static_cast<double>(outcomes.classes);
  for (const std::vector<int64_t>& own : images_by_class(outcomes)) {
    const Sides sides = sides_of(own, outcomes);
    const auto count = static_cast<double>(outcomes.has_several_labels ? sides.fewer() : sides.positives);
    if (count == 0) continue;
    of_classes.add(1 / count, std::max(count - 1, 0.5));
    result.hidden_variance += 1 / (classes * classes * count * count * count);
  }
  result.freedom = std::min(result.freedom, std::max(of_classes.freedom(), 1.0));
}

std::optional<double> deviation_between(std::span<const Jackknife> runs) {
  std::vector<double> values;
  for (const Jackknife& run : runs) values.push_back(run.value);
  return deviation_of(values);
}

void add_seeds(std::span<const Jackknife> first, std::span<const Jackknife> second, SummedVariance& variance) {
  for (const auto& [runs, others] : {std::pair(first, second), std::pair(second, first)}) {
    const std::optional<double> deviation = deviation_between(runs);
    // A single run on the other side is taken to vary as much as these do.
    const double weight = 1 / static_cast<double>(runs.size()) + (others.size() == 1 ? 1 : 0);
    if (deviation) variance.add(*deviation * *deviation * weight, static_cast<double>(runs.size() - 1));
  }
}

}  // namespace

Jackknife jackknife(const Outcomes& outcomes, std::span<const uint64_t> units, const std::string& metric) {
  constexpr int64_t kMostBlocks = 50;
  std::map<uint64_t, int64_t> blocks;
  for (const uint64_t unit : units) blocks.emplace(unit, 0);
  const int64_t count = std::min(kMostBlocks, std::ssize(blocks));
  for (int64_t at = 0; auto& [unit, block] : blocks) block = at++ % count;

  Jackknife result{.value = measure(outcomes, false).named(metric).value_or(0),
                   .freedom = static_cast<double>(count - 1)};
  for (int64_t block = 0; count > 1 && block < count; ++block) {
    const Outcomes rest = outcomes.where([&](int64_t image) { return blocks.at(units[image]) != block; });
    const std::optional<double> value = measure(rest, false).named(metric);
    if (!value) result.freedom = 0;
    result.without_block.push_back(value.value_or(0));
  }
  if (metric == "balanced_accuracy" || metric == "macro_f1" || metric == "roc_auc" ||
      metric == "mean_average_precision")
    allow_for_rare_classes(outcomes, result);
  return result;
}

Difference paired_difference(std::span<const Jackknife> first, std::span<const Jackknife> second, bool are_seeds) {
  double difference = 0;
  double freedom = INFINITY;
  std::vector<double> without_block;
  for (const auto& [runs, sign] : {std::pair(first, -1.0), std::pair(second, 1.0)}) {
    const double weight = sign / static_cast<double>(runs.size());
    for (const Jackknife& run : runs) {
      difference += weight * run.value;
      freedom = std::min(freedom, run.freedom);
      without_block.resize(std::max(without_block.size(), run.without_block.size()));
      for (size_t block = 0; block < run.without_block.size(); ++block)
        without_block[block] += weight * (run.without_block[block] - run.value);
    }
  }
  if (freedom < 1) return {difference, {-1, 1}, 1};

  const auto blocks = static_cast<double>(without_block.size());
  SummedVariance variance;
  variance.add(std::pow(deviation_of(without_block).value_or(0) * (blocks - 1), 2) / blocks +
                   first.front().hidden_variance / static_cast<double>(are_seeds ? 1 : first.size()),
               freedom);
  if (are_seeds) add_seeds(first, second, variance);
  const double error = std::sqrt(variance.sum());
  if (error < 1e-12) return {difference, {difference, difference}, std::abs(difference) < 1e-12 ? 1.0 : 0.0};
  const double reach = critical_t(variance.freedom()) * error;
  return {difference,
          {std::max(difference - reach, -1.0), std::min(difference + reach, 1.0)},
          tail_of_t(difference / error, variance.freedom())};
}

}  // namespace flashcaps::tasks
