#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cpu/vote_moments.h"
#include "ops/support.h"
#include "ops/vote_moments/vote_moments.h"

namespace flashcaps::ops {
namespace {

// A temporary copy lives until the end of the statement that makes it.

at::Tensor moments_forward_cpu(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                               const at::Tensor& gaussians, const at::Tensor& coordinates, int64_t stride, bool even) {
  const auto shape = vote_shape(pose, activation, weight, gaussians, coordinates, stride, even);
  at::Tensor moments = pose.new_empty(gaussians.sizes());
  if (pose.numel() == 0 || weight.numel() == 0) return moments.zero_();
  kernels::vote_moments_forward(shape,
                                {floats(pose.contiguous()), floats(activation.contiguous()),
                                 floats(weight.contiguous()), floats(gaussians.contiguous())},
                                floats(coordinates.contiguous()), moments.data_ptr<float>(), parallel_for);
  return moments;
}

VoteGradients moments_backward_cpu(const at::Tensor& grad_moments, const at::Tensor& pose, const at::Tensor& activation,
                                   const at::Tensor& weight, const at::Tensor& gaussians, const at::Tensor& coordinates,
                                   int64_t stride, bool even) {
  const auto shape = vote_shape(grad_moments, pose, activation, weight, gaussians, coordinates, stride, even);
  const at::Tensor grad_pose = pose.new_zeros(pose.sizes());
  const at::Tensor grad_activation = pose.new_zeros(activation.sizes());
  const at::Tensor grad_weight = pose.new_empty(weight.sizes());
  const at::Tensor grad_gaussians = pose.new_empty(gaussians.sizes());
  if (pose.numel() == 0 || weight.numel() == 0)
    return {grad_pose, grad_activation, grad_weight.zero_(), grad_gaussians.zero_()};
  kernels::vote_moments_backward(shape,
                                 {floats(pose.contiguous()), floats(activation.contiguous()),
                                  floats(weight.contiguous()), floats(gaussians.contiguous())},
                                 floats(coordinates.contiguous()), floats(grad_moments.contiguous()),
                                 {grad_pose.data_ptr<float>(), grad_activation.data_ptr<float>(),
                                  grad_weight.data_ptr<float>(), grad_gaussians.data_ptr<float>()},
                                 parallel_for);
  return {grad_pose, grad_activation, grad_weight, grad_gaussians};
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, CPU, library) {
  library.impl("_vote_moments_forward", &moments_forward_cpu);
  library.impl("_vote_moments_backward", &moments_backward_cpu);
}

}  // namespace flashcaps::ops
