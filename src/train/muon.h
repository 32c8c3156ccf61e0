// Muon (Jordan et al., 2024) steps along the momentum with its singular values made equal, so that a layer's rare
// directions learn as fast as its common ones.
#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::train {

// What turns the learning rate into a step's size, as a fraction of the weight's norm. The norm stays as it is, so
// steps never become small by themselves, and a longer run needs shorter ones.
double muon_rate(int64_t steps);

struct MuonWeight {
  at::Tensor value;  // [outputs,inputs,k,k], channels-last
  at::Tensor gradient;
  at::Tensor momentum;
  at::Tensor size;  // Of the step; one number.
};

// Changes each value and its momentum. The CPU's products are always in fp32.
void muon_step(const std::vector<MuonWeight>& weights, bool in_bf16);

}  // namespace flashcaps::train
