// Where a probability becomes a yes.
#pragma once

#include "store/calibration.h"
#include "tasks/outcomes.h"

namespace flashcaps::eval {

// Platt's scaling of each label, and the threshold that suits its F1. logits and labels [N,classes]
void fit_each_label(store::Calibration& calibration, const at::Tensor& logits, const at::Tensor& labels);

// The highest threshold that gives a class the wanted sensitivity on these images, or the lowest that gives the wanted
// specificity. None if there is no image to tell by.
std::optional<double> threshold_for(const tasks::Outcomes& held_out, int64_t label, bool is_sensitivity, double wanted);

}  // namespace flashcaps::eval
