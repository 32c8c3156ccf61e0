// The SIMD passes of dynamic routing over the children. Samples fill the L lanes of a vector; L samples are a block.
#pragma once

#include "kernels/routing_shape.h"

namespace flashcaps::kernels {

// The most samples that are routed together.
inline constexpr int64_t kRoutingGroup = 64;

// Children taken at a time, so that a parent's state comes from the L2 cache once for all of them.
inline constexpr int64_t kRoutingChildren = 16;

int64_t routing_lanes(const RoutingShape& shape);

// from [samples,count], whose rows are `step` apart -> one block [count,L], padded with zeros.
void spread_over_lanes(const RoutingShape& shape, const float* from, int64_t step, int64_t samples, int64_t count,
                       float* block);

// One block's pass over a range of children. The votes û = weight · u are recomputed, a few children at a time.
//
//   given                 result [K,O,L]
//   nothing               Σ û
//   guide                 Σ c û, with the couplings c = softmax over parents of û · guide
//   guide and grad_sums   Σ g û, with g the gradient of the logits; c and g go to `factors`
struct RoutingSweep {
  int64_t children;
  const float* u;                    // [children,I,L]
  const float* weight;               // [children,K,O,I]
  const float* guide = nullptr;      // [K,O,L], the sum of the earlier iterations' outputs
  const float* grad_sums = nullptr;  // [K,O,L]
  float* factors = nullptr;          // [children,K,2,L]
  float* result;
};
void run_sweep(const RoutingShape& shape, const RoutingSweep& sweep);

// The last pass of the backward, for one group of samples. The gradient of a vote is
//   states[0] + Σ over iterations t ≥ 1 of c_t states[2t-1] + g_t states[2t],
// and it is multiplied out to both inputs at once.
struct VoteGradients {
  int64_t samples;
  const float* u;        // [samples,N,I]
  const float* weight;   // [N,K,O,I]
  const float* states;   // [2R-1,blocks,K,O,L]: grad_sums_0 / K, then grad_sums_t and guide_t
  const float* factors;  // [R-1,blocks,N,K,2,L]
  float* grad_u;         // [samples,N,I]
  float* grad_weight;    // [N,K,O,I]
  bool add_to_grad_weight;
};
void run_vote_gradients(const RoutingShape& shape, const VoteGradients& pass, int64_t first_child, int64_t last_child);

}  // namespace flashcaps::kernels
