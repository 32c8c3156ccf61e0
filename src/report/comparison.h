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
};
FLASHCAPS_JSON_FIELDS(RunSummary, run, seed, fold, steps, seconds, accuracy)

// Runs that differ only in seed or fold.
struct RunGroup {
  std::string name;
  std::string model;
  Json settings;  // Those that set it apart from the other groups.
  config::Text split;
  std::optional<double> mean, std;  // Of the runs' accuracies.
  std::vector<RunSummary> runs;
};
FLASHCAPS_JSON_FIELDS(RunGroup, name, model, settings, split, mean, std, runs)

// In the order of their first runs.
std::vector<RunGroup> compare(const std::vector<Record>& records);

}  // namespace flashcaps::report
