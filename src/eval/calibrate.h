#pragma once

#include "eval/evaluate.h"

namespace flashcaps::eval {

// The training images that calibrate() passes through the model.
data::Subset images_for_class_means(const data::Subset& labelled, int64_t classes);

// Fits on `held_out`, whose classes must be the model's.
store::Calibration calibrate(const store::Classifier& classifier, const data::Subset& labelled,
                             const data::Subset& held_out, const EvalOptions& options);

}  // namespace flashcaps::eval
