// The CUDA kernels of feature maps, on tensors.
#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::ops {

// Whether they take this map, and these values of its channels. Nothing else may be given to the functions below.
bool suits_cuda_map_kernels(const at::Tensor& x, at::TensorList of_channels = {});

// Fills `result` with the pooled map or, given its gradient, with that of x.
void max_pool_cuda(const at::Tensor& x, at::IntArrayRef output_shape, const at::Tensor& grad_output,
                   const at::Tensor& result);

// The batch's mean and inverse deviation. It moves the stored statistics towards the batch's.
std::pair<at::Tensor, at::Tensor> statistics_cuda(const at::Tensor& x, const at::Tensor& mean,
                                                  const at::Tensor& variance, double momentum, double epsilon);
// `inputs` are x, the weight, the bias, and those two statistics. The gradients are of the first three.
at::Tensor norm_gelu_cuda(at::TensorList inputs);
std::vector<at::Tensor> norm_gelu_gradients_cuda(at::TensorList inputs, const at::Tensor& grad_output, bool for_x);

}  // namespace flashcaps::ops
