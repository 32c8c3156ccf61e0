#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cpu/conv/method.h"
#include "ops/conv2d/conv2d.h"
#include "ops/feature_maps/views.h"

namespace flashcaps::ops {
namespace {

at::Tensor conv_forward_cpu(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                            int64_t stride, int64_t padding, int64_t activation, int64_t method) {
  at::Tensor output = empty_conv_output(x, weight, bias, stride, padding, activation, method);
  kernels::conv_forward(
      {conv_shape(x, weight, stride, padding), static_cast<Activation>(activation), values(channels_last(x)),
       values(channels_last(weight)), values(output), bias ? bias->contiguous().const_data_ptr<float>() : nullptr},
      method, parallel_for);
  return output;
}

TensorTriple conv_backward_cpu(const at::Tensor& grad_output, const at::Tensor& x, const at::Tensor& weight,
                               const at::Tensor& output, int64_t stride, int64_t padding, int64_t activation,
                               int64_t method, std::array<bool, 3> wanted) {
  TensorTriple grads =
      empty_conv_gradients(grad_output, x, weight, output, stride, padding, activation, method, wanted);
  const auto& [grad_x, grad_weight, grad_bias] = grads;
  kernels::conv_backward(
      {conv_shape(x, weight, stride, padding), static_cast<Activation>(activation), values(channels_last(x)),
       values(channels_last(weight)), values(channels_last(output))},
      {values(channels_last(grad_output)), values(grad_x), values(grad_weight), grad_bias.data_ptr<float>()}, method,
      parallel_for);
  return grads;
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, CPU, library) {
  library.impl("_conv2d_forward", &conv_forward_cpu);
  library.impl("_conv2d_backward", &conv_backward_cpu);
}

}  // namespace flashcaps::ops
