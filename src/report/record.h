// What a run's folder says about it, without its data and without running its model.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "config/table.h"
#include "io/files.h"
#include "tasks/figures.h"
#include "tasks/metrics.h"
#include "tasks/paired_test.h"

namespace flashcaps::report {

// The best model on images that it did not learn from, if the run has any.
struct Score {
  std::string split;
  std::map<std::string, double> metrics;  // As Metrics::summary(); none without labels.
  // Only if it has just been scored: the images' groups, and the metric that is compared.
  std::set<uint64_t> units;
  std::optional<tasks::Jackknife> jackknife;

  static Score of(std::string split, const tasks::Metrics& metrics);
  static Score of(std::string split, const tasks::Figures& figures);
  std::optional<double> operator[](const std::string& metric) const {
    return metrics.contains(metric) ? std::optional(metrics.at(metric)) : std::nullopt;
  }
};

struct Record {
  io::Path folder;
  config::Options options;
  config::Keys keys;                                                 // Of the options that its model has.
  std::vector<std::pair<std::string, std::vector<double>>> columns;  // Of metrics.csv; NaN where a cell is empty.
  Score score;
  bool has_ended = false;  // Known to, perhaps before its last step.

  static Record read(const io::Path& folder);

  // Empty if there is no such column.
  std::vector<double> column(const std::string& name) const;
  int64_t steps_taken() const;
  bool finished() const { return has_ended || options.steps == steps_taken(); }
};

// The folds' runs, if it is the folder of a cross-validation; otherwise itself.
std::vector<io::Path> runs_in(const io::Path& folder);

// So that a comparison needs no data.
bool has_score(const io::Path& folder);
void write_score(const io::Path& folder, const Score& score);

}  // namespace flashcaps::report
