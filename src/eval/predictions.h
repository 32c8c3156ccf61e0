// Each image's truth and prediction, and the tables that hold them.
#pragma once

#include "eval/evaluate.h"
#include "io/output.h"
#include "tasks/curves.h"
#include "tasks/outcomes.h"

namespace flashcaps::eval {

struct Predictions {
  std::vector<std::string> classes;
  tasks::Outcomes outcomes;
  std::vector<std::string> paths;
  std::vector<uint64_t> units;   // Equal for the images of a group, and the same for any model.
  std::vector<int32_t> samples;  // Their numbers in the data set.

  // Matches the data's classes to the model's.
  static Predictions of(const store::Classifier& classifier, const data::Dataset& dataset,
                        const std::vector<data::Subset>& subsets, EvalOptions options);
  void add(const Predictions& more);

  // path, truth and prediction, and then p_CLASS for each class; without probabilities, score_CLASS.
  std::vector<std::string> columns() const;
  // A list for each of those.
  Json by_column() const;
  // The images, those whose labels the model finds least likely first.
  std::vector<int64_t> by_suspicion() const;
  // `path`, `truth`, `prediction` and `plausibility` of the first of those that it gets wrong.
  Json likely_wrong_labels(int64_t most) const;
};

io::Output predictions_output(const io::Path& path);
void write_predictions(const io::Output& file, const Predictions& predictions);
// Only their classes and outcomes.
Predictions read_predictions(const io::Path& file, bool has_several_labels);
// Every image, by_suspicion().
void write_suspects(const io::Path& file, const Predictions& predictions);

io::Output curves_output(const io::Path& path);
void write_curves(const io::Output& file, const std::vector<tasks::Curves>& curves);

}  // namespace flashcaps::eval
