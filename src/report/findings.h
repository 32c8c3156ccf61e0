// What a model makes of a run's images: the numbers and pictures of its page.
#pragma once

#include "eval/predictions.h"

namespace flashcaps::report {

struct Examined {
  const store::Classifier& classifier;
  const data::Dataset& dataset;
  data::Subset images;
  eval::EvalOptions options;
};

struct Findings {
  // "count", "examples" and "neighbors"; "variations" with a decoder; with labels, "mistakes" and those below.
  Json values;
  eval::Predictions predictions;
  std::optional<tasks::Metrics> metrics;
};
Findings examine(const Examined& subject);

// "curves" and "has_more_curves".
Json describe_curves(const eval::Predictions& predictions);
// "scores", "curves" and "suspects"; for one label, "confusion".
Json describe_predictions(const eval::Predictions& predictions, const tasks::Metrics& metrics);

}  // namespace flashcaps::report
