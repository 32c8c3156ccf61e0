#pragma once

#include "eval/evaluate.h"
#include "io/output.h"

namespace flashcaps::eval {

// What the model of a measured task has made of some images.
struct Measurement {
  std::shared_ptr<const tasks::Task> task;
  std::vector<at::Tensor> tallies;
  std::vector<uint64_t> units;  // As in Predictions.
  // For each image: its path, its truth, and the cells of its prediction.
  std::vector<std::vector<std::pair<std::string, std::string>>> rows;
  std::vector<std::string> summaries;
  double variance_factor = 1;

  static Measurement of(const store::Classifier& classifier, const data::Dataset& dataset,
                        const std::vector<data::Subset>& subsets, const EvalOptions& options);
  void add(const Measurement& more);

  tasks::Figures figures() const;
  // A list for each column.
  Json by_column() const;
  void write(const io::Output& file) const;
};

}  // namespace flashcaps::eval
