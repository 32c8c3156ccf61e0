#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/routing_form.h"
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
  at::Tensor u;       // [B,N,I]; with a window, [B,the map's axes,types,I]; without a weight, votes [B,places,K,N,O]
  at::Tensor weight;  // [T,K,O,I]
  int64_t iterations;
  OptionalTensor logits;                    // [B,K,N]
  OptionalTensor norm;                      // [2,O]: a layer norm's gain and bias, which make it inverted routing
  std::vector<kernels::WindowAxis> window;  // Each window, or each place, is a sample.
  OptionalTensor bias;                      // [K,O]
  kernels::RoutingForm form;
  // [B,N], false for children that a softmax over them must leave out. Only the twin takes it.
  OptionalTensor mask;

  bool accumulates() const { return form.accumulate && !norm; }
  // B, K and O of the output.
  std::array<c10::SymInt, 3> output_shape() const;
  // Each window as a row of u.
  RoutingInputs unfolded() const;

  // Those that have gradients: u, logits, weight, norm and bias, undefined if absent. The first two have samples.
  std::vector<at::Tensor> tensors() const;
  RoutingInputs with(const std::vector<at::Tensor>& tensors) const;
};

struct Routed {
  at::Tensor output;     // [B,K,O]
  at::Tensor couplings;  // [B,K,N], of the last iteration; only on request
};

// The definition of the operator. It is plain ATen, unless it may fuse its contractions.
Routed routing_twin(const RoutingInputs& inputs, bool with_couplings = false, bool may_fuse = false);

// Converts the inputs' types, and chooses between the kernels and the twin. It gives the output, or else the couplings.
at::Tensor route(const char* name, RoutingInputs inputs, bool gives_couplings);
// The same with the variant's options.
at::Tensor route(const char* name, RoutingInputs inputs, const RoutingVariant& variant, bool gives_couplings);

// conv_routing(), or its couplings [B,the result's axes,K,taps × types].
at::Tensor route_windows(bool gives_couplings, const at::Tensor& u, const at::Tensor& weight, int64_t iterations,
                         at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                         at::IntArrayRef output_padding, const RoutingVariant& variant);

// The couplings of self-routing, [B,K,N].
at::Tensor self_couplings(const at::Tensor& u, const at::Tensor& route, const at::Tensor& bias);

}  // namespace flashcaps::ops
