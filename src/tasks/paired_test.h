// Whether two kinds of run differ, by their scores on the same images.
#pragma once

#include <string>
#include <vector>

#include "tasks/intervals.h"

namespace flashcaps::tasks {

// A metric, and its values with each block of the images left out in turn.
struct Jackknife {
  double value = 0;
  std::vector<double> without_block;
  double freedom = 0;          // Of their variance. It is 0 if one block holds a whole class.
  double hidden_variance = 0;  // What a class of very few images has, though they happen to agree.
};

// `metric` is a name of Metrics::summary(). Equal `units` go to one block, and equal sets of them to equal blocks.
Jackknife jackknife(const Outcomes& outcomes, std::span<const uint64_t> units, const std::string& metric);

struct Difference {
  double difference;
  Interval interval;
  double p_value;  // Two-sided.
};

// The second runs' mean less the first's. If they `are_seeds`, and not folds, the spread between them counts too.
Difference paired_difference(std::span<const Jackknife> first, std::span<const Jackknife> second, bool are_seeds);

}  // namespace flashcaps::tasks
