// How far a metric could be from its value on endless images. All intervals are at 95%.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace flashcaps::tasks {

struct Outcomes;

using Interval = std::array<double, 2>;

struct Estimate {
  double value;
  Interval interval;
};

// The chance that Student's t lies beyond ±t, and the t at which that is 5%. `freedom` is at least 1.
double tail_of_t(double t, double freedom);
double critical_t(double freedom);

// Of a share of so many independent trials.
Interval wilson_interval(double share, double count);
// Wilson's. Where images come in groups, it is of as many independent images as they are worth.
Interval accuracy_interval(const Outcomes& outcomes);

// How many groups, or images without one, have a class and lack it, over the variance factor.
struct Sides {
  int64_t positives;
  int64_t negatives;

  int64_t fewer() const { return std::min(positives, negatives); }
};
// `own_images` are those of the class, in order.
Sides sides_of(std::span<const int64_t> own_images, const Outcomes& outcomes);

// Of one class, from each image's influence on its AUC.
Interval auc_interval(double auc, std::span<const double> influences, std::span<const int32_t> groups, Sides sides);
// Of the mean of several classes' AUCs, from each image's influence on that. `fewest` is the least of their sides.
Interval mean_auc_interval(std::span<const Estimate> areas, std::span<const double> influences,
                           std::span<const int32_t> groups, int64_t fewest);

}  // namespace flashcaps::tasks
