// How far a metric could be from its value on endless images. All intervals are at 95%.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace flashcaps::tasks {

struct Outcomes;
using Interval = std::array<double, 2>;

// Wilson's, or where images come in groups and it is wider, one that resamples whole groups.
Interval accuracy_interval(const Outcomes& outcomes);

// From each image's influence, on the scale of logits. `fewer` counts the images of the smaller side.
Interval auc_interval(double auc, std::span<const double> influences, std::span<const int32_t> groups, double fewer);

// A metric, and its values with each block of the images left out in turn.
struct Jackknife {
  double value = 0;
  std::vector<double> without_block;
};
// Equal `units` go to one block. Equal sets of units are cut into equal blocks.
Jackknife jackknife(const Outcomes& outcomes, std::span<const uint64_t> units,
                    const std::function<double(const Outcomes&)>& metric);

struct Difference {
  double difference;
  Interval interval;
  double p_value;  // Two-sided.
};
// The second runs' mean less the first's, on the same images. `between_runs` is the variance that chance in training
// adds to it.
Difference paired_difference(std::span<const Jackknife> first, std::span<const Jackknife> second,
                             double between_runs = 0);

}  // namespace flashcaps::tasks
