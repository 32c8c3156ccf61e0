// Fused routing of vector capsules on contiguous fp32 arrays. No size may be zero.
#pragma once

#include <array>
#include <optional>

#include "kernels/cpu/support.h"
#include "kernels/routing_form.h"

namespace flashcaps::kernels {

// Maps [images,depth,height,width,values]. One of fewer axes has ones in the first.
struct Windows {
  int64_t images;
  std::array<int64_t, 3> sizes{1, 1, 1};
  int64_t values;
  std::array<WindowAxis, 3> axes;
};

// Votes [images,places,K,N,O] where they lie, so that a convolution's need no copy. Each place of an image is a sample.
// The steps count floats, and that of the last axis is one.
struct GivenVotes {
  const float* data;
  int64_t places;
  int64_t image_step, place_step, parent_step, child_step;
};

struct RoutingCall {
  RoutingShape shape;
  const float* u = nullptr;       // [B,N,I]
  const float* weight = nullptr;  // [T,K,O,I]
  const float* logits = nullptr;  // [B,K,N], in place of the first zeros; only if sharing_pays()
  const float* norm = nullptr;    // [2,O]: a layer norm's gain and bias, which take the squash's place
  const float* bias = nullptr;    // [K,O], added to the sums of votes
  RoutingForm form;               // Not `cosine` if sharing_pays().
  // If given, `u` is a map, and each of its windows is a sample.
  std::optional<Windows> windows;
  // If given, they take the place of `u` and `weight`.
  std::optional<GivenVotes> votes;
};

// What a forward leaves for the backward, which needs nothing else but the inputs.
struct RoutingTrace {
  float* sums = nullptr;  // [R,B,K,O], with the bias; of given votes only if keeping_sums_pays()
  // [R,B,K,kSoftmaxFields], if that is over the children. Of given votes, B × K × N × kept_shares() numbers.
  // Otherwise null, or room for shared matrices to keep [B,R - 1,K,N + T × I].
  float* softmax = nullptr;
};

// In the shapes of what they are gradients of. Only `output` is read.
struct RoutingGradients {
  const float* output;
  float* u = nullptr;
  float* weight = nullptr;
  float* logits = nullptr;
  float* norm = nullptr;
  float* bias = nullptr;
  float* votes = nullptr;
};

// T must be N, unless sharing_pays(). -> output [B,K,O]
void routing_forward(const RoutingCall& call, float* output, const RoutingTrace& trace, ParallelFor parallel_for);
void routing_backward(const RoutingCall& call, const RoutingTrace& trace, const RoutingGradients& grads,
                      ParallelFor parallel_for);

// The sum of coupling × vote · parent, over all votes, is linear in each of its four arguments, and these are its
// gradients. T must be N. couplings and agreements [B,K,N], parents and sums [B,K,O]
void vote_sums(const RoutingCall& call, const float* couplings, float* sums, ParallelFor parallel_for);
void vote_agreement(const RoutingCall& call, const float* parents, float* agreements, ParallelFor parallel_for);
void vote_gradients(const RoutingCall& call, const float* couplings, const float* parents, float* grad_u,
                    float* grad_weight, ParallelFor parallel_for);

}  // namespace flashcaps::kernels
