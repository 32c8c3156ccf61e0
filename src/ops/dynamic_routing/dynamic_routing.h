#pragma once

#include <ATen/core/Tensor.h>

#include "ops/support.h"
#include "ops/votes/votes.h"

namespace flashcaps::ops {

// Shrinks each vector along the last axis to a length below one, keeping its direction.
at::Tensor squash(const at::Tensor& s);

// The shape of the class capsules in Sabour et al.'s CapsNet, on which the first weights and their learning rate were
// tuned. Other shapes scale from it.
inline constexpr double kCapsNetChildren = 1152;
inline constexpr double kCapsNetParents = 10;
inline constexpr double kCapsNetDims = 16;

// The standard deviation of the first vote weights, at which parents start neither near zero nor saturated.
// `few_children` is for a layer that may have fewer children than parents.
double vote_weight_deviation(int64_t children, int64_t parents, int64_t out_dims, bool few_children);

// Of one type and device.
struct RoutingInputs {
  at::Tensor u;       // [B,N,I]; with a window, [B,H,W,types,I]
  at::Tensor weight;  // [T,K,O,I]
  int64_t iterations;
  std::optional<at::Tensor> logits;  // [B,K,N]
  std::optional<at::Tensor> norm;    // [2,O]: a layer norm's gain and bias, which make it inverted routing
  std::vector<int64_t> window;       // Its side, stride and padding. Each window is a sample.

  // Each window as a row of u.
  RoutingInputs unfolded() const;
};

struct Routed {
  at::Tensor output;     // [B,K,O]
  at::Tensor couplings;  // [B,K,N], of the last iteration; only on request
};

// The definition of the operator. It is plain ATen, unless it may fuse its contractions.
Routed routing_twin(const RoutingInputs& inputs, bool with_couplings = false, bool may_fuse = false);

// The couplings of self-routing, [B,K,N].
at::Tensor self_couplings(const at::Tensor& u, const at::Tensor& route, const at::Tensor& bias);

// The fused operators, through the dispatcher. The forward gives the output and every iteration's sums [R,B,K,O]. The
// backward gives the gradients of u, weight, logits and norm, with an empty tensor for each that is absent.
using RoutingGradients = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;
TensorPair dynamic_routing_forward(const at::Tensor& u, const at::Tensor& weight, int64_t iterations,
                                   const OptionalTensor& logits, const OptionalTensor& norm, at::IntArrayRef window);
RoutingGradients dynamic_routing_backward(const at::Tensor& grad_output, const at::Tensor& u, const at::Tensor& weight,
                                          const at::Tensor& sums, const OptionalTensor& logits,
                                          const OptionalTensor& norm, at::IntArrayRef window);

// The same on the CUDA kernels, which the host runs for CPU tensors. They take T = N, and none of the last three.
decltype(dynamic_routing_forward) dynamic_routing_forward_cuda;
decltype(dynamic_routing_backward) dynamic_routing_backward_cuda;
// Uninitialised results, for the back ends.
decltype(dynamic_routing_forward) empty_routing_outputs;
decltype(dynamic_routing_backward) empty_routing_gradients;

// `sums` is as the forward gives it.
inline kernels::RoutingShape routing_shape(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& sums) {
  return {sums.size(1),   u.dim() == 3 ? u.size(1) : weight.size(0),
          weight.size(1), weight.size(3),
          weight.size(2), sums.size(0),
          weight.size(0)};
}

}  // namespace flashcaps::ops
