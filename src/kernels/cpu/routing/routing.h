// Fused routing of vector capsules on contiguous fp32 arrays. No size may be zero.
#pragma once

#include <optional>

#include "kernels/cpu/conv/conv.h"
#include "kernels/routing_shape.h"

namespace flashcaps::kernels {

struct RoutingCall {
  RoutingShape shape;
  const float* u;                 // [B,N,I]
  const float* weight;            // [T,K,O,I]
  const float* logits = nullptr;  // [B,K,N], in place of the first zeros; only if sharing_pays()
  const float* norm = nullptr;    // [2,O]: a layer norm's gain and bias, which make it inverted routing
  // If given, `u` is a map with `inputs` values at each pixel, and each of its windows is a sample.
  std::optional<ConvShape> windows;
};

// In the shapes of what they are gradients of. Only `output` is read.
struct RoutingGradients {
  const float* output;
  float* u;
  float* weight;
  float* logits = nullptr;
  float* norm = nullptr;
};

// T must be N, unless sharing_pays().
// -> output [B,K,O], and every iteration's sums of votes [R,B,K,O], which are all that the backward needs besides the
// inputs.
void routing_forward(const RoutingCall& call, float* output, float* sums, ParallelFor parallel_for);
void routing_backward(const RoutingCall& call, const float* sums, const RoutingGradients& grads,
                      ParallelFor parallel_for);

// The sum of coupling × vote · parent, over all votes, is linear in each of its four arguments, and these are its
// gradients. T must be N. couplings and agreements [B,K,N], parents and sums [B,K,O]
void vote_sums(const RoutingCall& call, const float* couplings, float* sums, ParallelFor parallel_for);
void vote_agreement(const RoutingCall& call, const float* parents, float* agreements, ParallelFor parallel_for);
void vote_gradients(const RoutingCall& call, const float* couplings, const float* parents, float* grad_u,
                    float* grad_weight, ParallelFor parallel_for);

}  // namespace flashcaps::kernels
