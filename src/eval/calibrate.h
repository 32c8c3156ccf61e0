#pragma once

#include "eval/evaluate.h"

namespace flashcaps::eval {

// The training images that calibrate() passes through the model.
data::Subset images_for_class_means(const store::Classifier& classifier, const data::Subset& labelled);

// Fits on `held_out`, whose classes must be the model's. `selection_bias` is the part of its accuracy there that comes
// from choosing the best epoch on the same images.
store::Calibration calibrate(const store::Classifier& classifier, const data::Subset& labelled,
                             const data::Subset& held_out, double selection_bias, const EvalOptions& options);

}  // namespace flashcaps::eval
