#pragma once

#include "eval/measurement.h"
#include "eval/predictions.h"
#include "eval/selection.h"

namespace flashcaps::eval {

// Images to score, each part with the model that may score it.
struct Scoring {
  Selection selection;  // All of them.
  std::vector<std::pair<const store::Classifier*, std::vector<data::Subset>>> parts;

  // As Selector::to_score(). Of a model with folds, an image that none has learnt from goes to their mean, and any
  // other to a fold that has held it out.
  static Scoring of(const store::Classifier& classifier, const data::Dataset& dataset,
                    const std::optional<std::string>& split, int64_t limit);
  // With features from the cache.
  Predictions predict(const data::Dataset& dataset, const EvalOptions& options) const;
  Measurement measure(const data::Dataset& dataset, const EvalOptions& options) const;

 private:
  template <class Result>
  Result score(const data::Dataset& dataset, const EvalOptions& options) const;
};

}  // namespace flashcaps::eval
