// Layers that take our kernels for fp32 on the CPU while no gradient is needed, and otherwise LibTorch's.
#pragma once

#include "ops/conv2d/conv2d.h"

namespace flashcaps::ops {

bool suits_inference(at::TensorList inputs);

// x [...,inputs], weight [outputs,inputs] -> [...,outputs]
at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias = {},
                  Activation activation = Activation::kNone);

// [rows,depth] · [depth,columns]. A result that is known to be symmetric takes half the work.
at::Tensor matrix_product(const at::Tensor& left, const at::Tensor& right, bool is_symmetric = false);

// x [B,C,H,W], weight [C,1,k,k]
at::Tensor depthwise_conv2d(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                            int64_t stride, int64_t padding, Activation activation);

}  // namespace flashcaps::ops
