#pragma once

#include "api/results.h"
#include "eval/predictions.h"
#include "eval/selection.h"

namespace flashcaps::api {

// `now` are a run's predictions for the images `held_out`, and `learnt` its training images. Nothing unless the
// earlier model has one of its classes.
std::optional<Changes> changes_since(const store::Classifier& earlier, const data::Dataset& dataset,
                                     const data::Subset& learnt, const eval::Selection& held_out,
                                     const eval::Predictions& now, const eval::EvalOptions& options);

}  // namespace flashcaps::api
