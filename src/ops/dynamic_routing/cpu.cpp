#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cpu/routing/routing.h"
#include "ops/back_ends.h"
#include "ops/dynamic_routing/fused.h"

namespace flashcaps::ops {
namespace {

// Holds the contiguous tensors that its call points into. Given votes stay as they are.
class ContiguousCall {
 public:
  explicit ContiguousCall(const RoutingInputs& inputs)
      : call_{
            .logits = hold(inputs.logits), .norm = hold(inputs.norm), .bias = hold(inputs.bias), .form = inputs.form} {
    const auto& [u, weight, window] = std::tie(inputs.u, inputs.weight, inputs.window);
    const int64_t samples = inputs.output_shape()[0].expect_int();
    call_.form.accumulate = inputs.accumulates();
    if (!weight.defined()) {
      call_.shape = {samples, u.size(3), u.size(2), 0, u.size(4), inputs.iterations};
      call_.votes = {floats(u), u.size(1), u.stride(0), u.stride(1), u.stride(2), u.stride(3)};
      return;
    }
    const int64_t children = window.empty() ? u.size(1) : weight.size(0);
    call_.shape = {samples,        children,          weight.size(1), weight.size(3),
                   weight.size(2), inputs.iterations, weight.size(0)};
    call_.u = hold(u);
    call_.weight = hold(weight);
    if (window.empty()) return;
    kernels::Windows windows{.images = u.size(0), .values = u.size(-2) * u.size(-1)};
    std::ranges::copy_backward(window, windows.axes.end());
    std::ranges::copy_backward(u.sizes().slice(1, window.size()), windows.sizes.end());
    call_.windows = windows;
  }
  const kernels::RoutingCall& operator*() const { return call_; }

 private:
  const float* hold(const OptionalTensor& input) {
    return input ? floats(held_.emplace_back(input->contiguous())) : nullptr;
  }

  std::vector<at::Tensor> held_;
  kernels::RoutingCall call_;
};

float* unless_empty(const at::Tensor& tensor) { return tensor.numel() > 0 ? tensor.data_ptr<float>() : nullptr; }

RoutingOutputs routing_forward_cpu(const RoutingInputs& given) {
  if (cuda_kernels() == CudaKernels::kOnHost) return routing_forward_cuda(given);
  RoutingInputs inputs = given;
  if (!inputs.weight.defined() && inputs.u.stride(-1) != 1) inputs.u = inputs.u.contiguous();
  const auto [output, sums, softmax] = empty_routing_outputs(inputs);
  if (inputs.weight.defined() && inputs.form.over_children)
    softmax.zero_();  // The first iteration may not write its own.
  kernels::routing_forward(*ContiguousCall(inputs), unless_empty(output), {unless_empty(sums), unless_empty(softmax)},
                           parallel_for);
  return {output, sums, softmax};
}

RoutingGradients routing_backward_cpu(const RoutingInputs& given, const at::Tensor& grad_output, const at::Tensor& sums,
                                      const at::Tensor& softmax) {
  if (cuda_kernels() == CudaKernels::kOnHost) return routing_backward_cuda(given, grad_output, sums, softmax);
  RoutingGradients grads = empty_routing_gradients(given, grad_output, sums, softmax);
  const auto& [of_u, of_logits, of_weight, of_norm, of_bias] = grads;
  // The kernels write the gradients of given votes with the steps of those votes.
  RoutingInputs inputs = given;
  const bool has_votes = !inputs.weight.defined();
  const bool copies = has_votes && (inputs.u.stride(-1) != 1 || !inputs.u.is_non_overlapping_and_dense());
  if (copies) inputs.u = inputs.u.contiguous();
  const at::Tensor written = copies ? at::empty_like(inputs.u) : of_u;
  kernels::routing_backward(*ContiguousCall(inputs),
                            {unless_empty(sums.contiguous()), unless_empty(softmax.contiguous())},
                            {.output = floats(grad_output.contiguous()),
                             .u = has_votes ? nullptr : unless_empty(written),
                             .weight = unless_empty(of_weight),
                             .logits = unless_empty(of_logits),
                             .norm = unless_empty(of_norm),
                             .bias = unless_empty(of_bias),
                             .votes = has_votes ? unless_empty(written) : nullptr},
                            parallel_for);
  if (copies) of_u.copy_(written);
  return grads;
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, CPU, library) { implement_routing<routing_forward_cpu, routing_backward_cpu>(library); }

}  // namespace flashcaps::ops
