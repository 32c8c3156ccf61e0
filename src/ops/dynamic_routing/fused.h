// The fused operators of dynamic routing, and what their back ends share.
#pragma once

#include <torch/library.h>

#include "ops/dynamic_routing/dynamic_routing.h"

namespace flashcaps::ops {

// The output, and the sums and softmax of kernels::RoutingTrace, which are empty where they are not needed.
using RoutingOutputs = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
// In the order of RoutingInputs::tensors(), with an empty tensor for each that is absent.
using RoutingGradients = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor>;
using RoutingForward = RoutingOutputs(const RoutingInputs& inputs);
using RoutingBackward = RoutingGradients(const RoutingInputs& inputs, const at::Tensor& grad_output,
                                         const at::Tensor& sums, const at::Tensor& softmax);

// Through the dispatcher.
RoutingForward fused_routing_forward;
RoutingBackward fused_routing_backward;
// The CUDA kernels, which the host runs for CPU tensors. They take T = N, the plain form and no optional input.
RoutingForward routing_forward_cuda;
RoutingBackward routing_backward_cuda;
// Uninitialised results.
RoutingForward empty_routing_outputs;
RoutingBackward empty_routing_gradients;

// An operator's arguments are tensors and integers.
std::vector<int64_t> window_as_integers(const std::vector<kernels::WindowAxis>& window);
std::vector<kernels::WindowAxis> window_of_integers(at::IntArrayRef integers);

template <RoutingForward kForward>
RoutingOutputs as_forward_operator(const at::Tensor& u, const OptionalTensor& weight, int64_t iterations,
                                   const OptionalTensor& logits, const OptionalTensor& norm, at::IntArrayRef window,
                                   const OptionalTensor& bias, int64_t form) {
  return kForward({u, weight.value_or(at::Tensor()), iterations, logits, norm, window_of_integers(window), bias,
                   kernels::RoutingForm::of_code(form)});
}

template <RoutingBackward kBackward>
RoutingGradients as_backward_operator(const at::Tensor& grad_output, const at::Tensor& sums, const at::Tensor& softmax,
                                      const at::Tensor& u, const OptionalTensor& weight, const OptionalTensor& logits,
                                      const OptionalTensor& norm, at::IntArrayRef window, const OptionalTensor& bias,
                                      int64_t form) {
  return kBackward({u, weight.value_or(at::Tensor()), sums.size(0), logits, norm, window_of_integers(window), bias,
                    kernels::RoutingForm::of_code(form)},
                   grad_output, sums, softmax);
}

template <RoutingForward kForward, RoutingBackward kBackward>
void implement_routing(torch::Library& library) {
  library.impl("_dynamic_routing_forward", &as_forward_operator<kForward>);
  library.impl("_dynamic_routing_backward", &as_backward_operator<kBackward>);
}

}  // namespace flashcaps::ops
