// The SIMD passes that compute the votes as they go. Samples fill the L lanes of a vector; L samples are a block.
#pragma once

#include "kernels/routing_form.h"

namespace flashcaps::kernels {

// The most samples that are routed together.
inline constexpr int64_t kRoutingGroup = 64;

// Children taken at a time, so that a parent's state comes from the L2 cache once for all of them.
inline constexpr int64_t kRoutingChildren = 16;

int64_t routing_lanes(const RoutingShape& shape);

// from [samples,count], whose rows are `step` apart -> one block [count,L], padded with zeros.
void spread_over_lanes(const RoutingShape& shape, const float* from, int64_t step, int64_t samples, int64_t count,
                       float* block);
// And back.
void collect_from_lanes(const RoutingShape& shape, const float* block, int64_t samples, int64_t count, float* to,
                        int64_t step);

// One block's pass over a range of children, whose votes are û = weight · u.
//
//   given                 result [K,O,L]
//   nothing               Σ û
//   couplings             Σ c û
//   guide                 Σ c û, with the couplings c that the form makes of û · guide
//   guide and grad_sums   Σ g û, with g the gradient of û · guide; c and g are written, or without a result only c
//   guide alone           û · guide is written, as the couplings
struct RoutingSweep {
  RoutingForm form;
  int64_t children;
  const float* u;                    // [children,I,L]
  const float* weight;               // [children,K,O,I]
  const float* guide = nullptr;      // [K,O,L]
  const float* grad_sums = nullptr;  // [K,O,L]
  float* couplings = nullptr;        // [K,N,L], from the first of these children
  float* grad_logits = nullptr;      // The same.
  float* stretch = nullptr;          // The same. With cosine agreement, a backward adds to it.
  float* softmax = nullptr;          // [K,kSoftmaxFields,L], if that is over the children.
  float* result = nullptr;
};
void run_sweep(const RoutingShape& shape, const RoutingSweep& sweep);

// The last pass of a backward, for one group of samples. The gradient of a vote is
//   states[0] + Σ over the terms t of factors[t] × states[t + 1] + stretch × the vote,
// and it is multiplied out to both inputs at once.
struct VoteGradients {
  int64_t samples;
  int64_t terms;
  const float* u;         // [samples,N,I]
  const float* weight;    // [N,K,O,I]
  const float* states;    // [terms + 1,blocks,K,O,L]
  const float* factors;   // [terms,blocks,K,N,L]
  const float* stretch;   // [blocks,K,N,L], or null
  const float* spread_u;  // [blocks,N,I,L], with a stretch
  float* grad_u;          // [samples,N,I]
  float* grad_weight;     // [N,K,O,I]
  bool add_to_grad_weight;
};
void run_vote_gradients(const RoutingShape& shape, const VoteGradients& pass, int64_t first_child, int64_t last_child);

}  // namespace flashcaps::kernels
