// What follows a convolution, on dense channels-last arrays. No size may be zero.
#pragma once

#include "kernels/cpu/conv/conv.h"

namespace flashcaps::kernels {

// [B,H,W,C]
struct MapShape {
  int64_t batch;
  int64_t height;
  int64_t width;
  int64_t channels;
};

// Windows of 2×2. The output's sides are half the input's, rounded either way.
struct PoolCall {
  MapShape from;
  MapShape to;
  Values input;
  Values output;  // Written by a forward, read by a backward.
};

void max_pool_forward(const PoolCall& call, ParallelFor parallel_for);
// A window's gradient goes to the first of its largest values. Pixels in no window are left as they are.
void max_pool_backward(const PoolCall& call, Values grad_output, Values grad_input, ParallelFor parallel_for);

// GELU(z), where z = (input - centre) × scale + bias. The last three are [C].
struct NormCall {
  MapShape shape;
  Values input;
  const float* centre = nullptr;
  const float* scale = nullptr;
  const float* bias = nullptr;
};

// Sums are [B,2,C], for each image apart, so that they do not depend on the threads.

// Sums input - centre, and its square.
void centred_sums(const NormCall& call, float* sums, ParallelFor parallel_for);
void norm_gelu_forward(const NormCall& call, Values output, ParallelFor parallel_for);
// Writes the gradient of z. Sums that, and its product with input - centre.
void gelu_backward(const NormCall& call, Values grad_output, Values grad, float* sums, ParallelFor parallel_for);
// In place: grad = (grad - offset - (input - centre) × slope) × scale. `offset` and `slope` are [C].
void norm_backward(const NormCall& call, const float* offset, const float* slope, Values grad,
                   ParallelFor parallel_for);

}  // namespace flashcaps::kernels
