// Muon (Jordan et al., 2024) steps along the momentum with its singular values made equal, so that a layer's rare
// directions learn as fast as its common ones.
#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::train {

// What turns the learning rate into a step's size, as a fraction of the weight's norm. The norm stays as it is, so
// steps never become small by themselves, and a longer run needs shorter ones.
double muon_rate(int64_t steps);

// Changes `weight` [outputs,inputs,k,k], which is channels-last, and its `momentum`.
void muon_step(const at::Tensor& weight, const at::Tensor& gradient, const at::Tensor& momentum, double size);

}  // namespace flashcaps::train
