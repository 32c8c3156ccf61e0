#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cpu/routing/routing.h"
#include "ops/back_ends.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/support.h"

namespace flashcaps::ops {
namespace {

// Holds the contiguous tensors that its call points into.
class ContiguousCall {
 public:
  ContiguousCall(const RoutingInputs& inputs, const at::Tensor& sums)
      : call_{routing_shape(inputs.u, inputs.weight, sums), hold(inputs.u), hold(inputs.weight), hold(inputs.logits),
              hold(inputs.norm)} {
    const auto& [u, window] = std::tie(inputs.u, inputs.window);
    if (window.empty()) return;
    call_.windows = {u.size(0), u.size(1), u.size(2), u.size(3) * u.size(4), 0, window[0], window[1], window[2]};
  }
  const kernels::RoutingCall& operator*() const { return call_; }

 private:
  const float* hold(const OptionalTensor& input) {
    return input ? floats(held_.emplace_back(input->contiguous())) : nullptr;
  }

  std::vector<at::Tensor> held_;
  kernels::RoutingCall call_;
};

TensorPair routing_forward_cpu(const at::Tensor& u, const at::Tensor& weight, int64_t iterations,
                               const OptionalTensor& logits, const OptionalTensor& norm, at::IntArrayRef window) {
  if (cuda_kernels() == CudaKernels::kOnHost)
    return dynamic_routing_forward_cuda(u, weight, iterations, logits, norm, window);
  const auto [output, sums] = empty_routing_outputs(u, weight, iterations, logits, norm, window);
  kernels::routing_forward(*ContiguousCall({u, weight, iterations, logits, norm, window.vec()}, sums),
                           output.data_ptr<float>(), sums.data_ptr<float>(), parallel_for);
  return {output, sums};
}

RoutingGradients routing_backward_cpu(const at::Tensor& grad_output, const at::Tensor& u, const at::Tensor& weight,
                                      const at::Tensor& sums, const OptionalTensor& logits, const OptionalTensor& norm,
                                      at::IntArrayRef window) {
  if (cuda_kernels() == CudaKernels::kOnHost)
    return dynamic_routing_backward_cuda(grad_output, u, weight, sums, logits, norm, window);
  RoutingGradients grads = empty_routing_gradients(grad_output, u, weight, sums, logits, norm, window);
  const auto& [of_u, of_weight, of_logits, of_norm] = grads;
  kernels::routing_backward(*ContiguousCall({u, weight, sums.size(0), logits, norm, window.vec()}, sums),
                            floats(sums.contiguous()),
                            {floats(grad_output.contiguous()), of_u.data_ptr<float>(), of_weight.data_ptr<float>(),
                             of_logits.data_ptr<float>(), of_norm.data_ptr<float>()},
                            parallel_for);
  return grads;
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, CPU, library) {
  library.impl("_dynamic_routing_forward", &routing_forward_cpu);
  library.impl("_dynamic_routing_backward", &routing_backward_cpu);
}

}  // namespace flashcaps::ops
