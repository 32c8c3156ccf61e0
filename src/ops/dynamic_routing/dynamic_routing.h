#pragma once

#include <ATen/core/Tensor.h>

#include "flashcaps/routing.h"
#include "kernels/routing_shape.h"

namespace flashcaps::ops {

// Shrinks each vector along the last axis to a length below one, keeping its direction.
at::Tensor squash(const at::Tensor& s);

// The standard deviation of the first vote weights, at which parents start neither near zero nor saturated.
// `few_children` is for a layer that may have fewer children than parents.
double vote_weight_deviation(int64_t children, int64_t parents, int64_t out_dims, bool few_children);

struct Routed {
  at::Tensor output;     // [B,K,O]
  at::Tensor couplings;  // [B,K,N], of the last iteration
};

// The definition of the operator, in plain ATen. It stores all votes.
Routed dynamic_routing_twin(const at::Tensor& u, const at::Tensor& weight, int64_t iterations);

// The fused operators, through the dispatcher. The forward gives the output and every iteration's sums [R,B,K,O];
// the backward gives the gradients of u and weight.
using TensorPair = std::tuple<at::Tensor, at::Tensor>;
TensorPair dynamic_routing_forward(const at::Tensor& u, const at::Tensor& weight, int64_t iterations);
TensorPair dynamic_routing_backward(const at::Tensor& grad_output, const at::Tensor& u, const at::Tensor& weight,
                                    const at::Tensor& sums);

// The same on the CUDA kernels, which the host runs for CPU tensors.
decltype(dynamic_routing_forward) dynamic_routing_forward_cuda;
decltype(dynamic_routing_backward) dynamic_routing_backward_cuda;

// For the back ends: the checked sizes of a forward and of a backward call.
kernels::RoutingShape routing_shape(const at::Tensor& u, const at::Tensor& weight, int64_t iterations);
kernels::RoutingShape routing_shape(const at::Tensor& grad_output, const at::Tensor& u, const at::Tensor& weight,
                                    const at::Tensor& sums);

}  // namespace flashcaps::ops
