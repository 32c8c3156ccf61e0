// The ways to compute a convolution, and the rule that picks one. A method is kPatches, or a tile size.
#pragma once

#include <optional>

#include "kernels/cpu/conv/conv.h"

namespace flashcaps::kernels {

inline constexpr int64_t kPatches = 0;

bool method_fits(int64_t method, const ConvShape& shape);

struct ConvWork {
  bool bf16;
  bool input_gradient;
  bool weight_gradient;
};

// The method that is expected to be fastest, or none if that is LibTorch's own convolution. The rule counts
// operations and never reads a clock, so that a run repeats exactly.
std::optional<int64_t> choose_method(const ConvShape& shape, const ConvWork& work);

void conv_forward(const ConvCall& call, int64_t method, ParallelFor parallel_for);
void conv_backward(const ConvCall& call, const ConvGradients& grads, int64_t method, ParallelFor parallel_for);

}  // namespace flashcaps::kernels
