#pragma once

#include "eval/evaluate.h"

namespace flashcaps::eval {

// The training images and the held-out ones that calibrate() passes through the model. None without answers.
std::pair<data::Subset, data::Subset> images_to_calibrate(const store::Classifier& classifier,
                                                          const data::Subset& labelled, const data::Subset& held_out);

// The images' classes must be the model's. `selection_bias` is as for the task. Nothing if there are no such images.
std::optional<tasks::Calibration> calibrate(const store::Classifier& classifier, const data::Subset& labelled,
                                            const data::Subset& held_out, double selection_bias,
                                            const EvalOptions& options);

}  // namespace flashcaps::eval
