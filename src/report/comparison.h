#pragma once

#include "report/record.h"

namespace flashcaps::report {

struct RunSummary {
  std::string run;
  int64_t seed;
  config::Text fold;
  int64_t steps;
  std::optional<double> seconds;
  std::optional<double> accuracy;
  std::optional<double> value;  // Of the metric that is compared.
};
FLASHCAPS_JSON_FIELDS(RunSummary, run, seed, fold, steps, seconds, accuracy, value)

// Runs that differ only in seed or fold.
struct RunGroup {
  std::string name;
  std::string model;
  Json settings;  // Those that set it apart from the other groups.
  config::Text split;
  std::optional<double> mean, std;  // Of the runs' values.
  std::vector<RunSummary> runs;
};
FLASHCAPS_JSON_FIELDS(RunGroup, name, model, settings, split, mean, std, runs)

// In the order of their first runs.
std::vector<RunGroup> compare(const std::vector<Record>& records, const std::string& metric);

// The second group's mean less the first's. They are numbered from 1.
struct GroupDifference : tasks::Difference {
  size_t first, second;
};
FLASHCAPS_JSON_FIELDS(GroupDifference, first, second, difference, interval, p_value)

// Of each two groups whose runs have just been scored, on the same images.
std::vector<GroupDifference> test_differences(const std::vector<Record>& records, const std::vector<RunGroup>& groups);

}  // namespace flashcaps::report
