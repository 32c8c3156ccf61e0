#pragma once

#include <cstdint>

namespace flashcaps::kernels {

// Sizes of one dynamic-routing call; comments abbreviate them as B, N, K, I, O and R.
struct RoutingShape {
  int64_t batch;
  int64_t children;
  int64_t parents;
  int64_t in_dims;
  int64_t out_dims;
  int64_t iterations;
};

// Keeps the gradient of squash finite at the zero vector.
inline constexpr double kSquashEpsilon = 1e-8;

}  // namespace flashcaps::kernels
