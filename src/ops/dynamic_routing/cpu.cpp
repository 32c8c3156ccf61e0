#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cpu/dynamic_routing.h"
#include "ops/back_ends.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/support.h"

namespace flashcaps::ops {
namespace {

TensorPair routing_forward_cpu(const at::Tensor& u, const at::Tensor& weight, int64_t iterations) {
  if (cuda_kernels() == CudaKernels::kOnHost) return dynamic_routing_forward_cuda(u, weight, iterations);
  const auto shape = routing_shape(u, weight, iterations);
  const at::Tensor output = u.new_empty({shape.batch, shape.parents, shape.out_dims});
  const at::Tensor sums = u.new_empty({iterations, shape.batch, shape.parents, shape.out_dims});
  if (u.numel() == 0 || weight.numel() == 0) return {output.zero_(), sums.zero_()};
  kernels::dynamic_routing_forward(shape, u.contiguous().const_data_ptr<float>(),
                                   weight.contiguous().const_data_ptr<float>(), output.data_ptr<float>(),
                                   sums.data_ptr<float>(), parallel_for);
  return {output, sums};
}

TensorPair routing_backward_cpu(const at::Tensor& grad_output, const at::Tensor& u, const at::Tensor& weight,
                                const at::Tensor& sums) {
  if (cuda_kernels() == CudaKernels::kOnHost) return dynamic_routing_backward_cuda(grad_output, u, weight, sums);
  const auto shape = routing_shape(grad_output, u, weight, sums);
  const at::Tensor grad_u = u.new_empty(u.sizes());
  const at::Tensor grad_weight = weight.new_empty(weight.sizes());
  if (u.numel() == 0 || weight.numel() == 0) return {grad_u.zero_(), grad_weight.zero_()};
  kernels::dynamic_routing_backward(shape, grad_output.contiguous().const_data_ptr<float>(),
                                    u.contiguous().const_data_ptr<float>(), weight.contiguous().const_data_ptr<float>(),
                                    sums.contiguous().const_data_ptr<float>(), grad_u.data_ptr<float>(),
                                    grad_weight.data_ptr<float>(), parallel_for);
  return {grad_u, grad_weight};
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, CPU, library) {
  library.impl("_dynamic_routing_forward", &routing_forward_cpu);
  library.impl("_dynamic_routing_backward", &routing_backward_cpu);
}

}  // namespace flashcaps::ops
