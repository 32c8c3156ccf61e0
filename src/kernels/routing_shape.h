#pragma once

#include <cstdint>

namespace flashcaps::kernels {

// Sizes of one routing call; comments abbreviate them as B, N, K, I, O, R and T.
struct RoutingShape {
  int64_t batch;
  int64_t children;
  int64_t parents;
  int64_t in_dims;
  int64_t out_dims;
  int64_t iterations;
  int64_t sets = children;  // Of matrices. Child n votes with set n % T.

  constexpr RoutingShape with_batch(int64_t samples) const {
    return {samples, children, parents, in_dims, out_dims, iterations, sets};
  }
};

// Whether enough children share a matrix that it is quicker to form no vote. The sizes may be symbolic.
constexpr bool sharing_pays(const auto& children, const auto& sets) { return sets > 0 && children >= 4 * sets; }

// Whether given votes are so many that their sums are quicker kept for the backward than added again.
constexpr bool keeping_sums_pays(const auto& children) { return children >= 16; }

// Whether children that share matrices are so wide that the couplings, and what they gather, are quicker kept for the
// backward than computed again. They then take less room than the children do.
constexpr bool keeping_couplings_pays(const auto& parents, const auto& in_dims) {
  return in_dims >= 32 && in_dims >= 2 * parents;
}

// Keeps the gradient of squash finite at the zero vector.
inline constexpr double kSquashEpsilon = 1e-8;
inline constexpr double kLayerNormEpsilon = 1e-5;

}  // namespace flashcaps::kernels
