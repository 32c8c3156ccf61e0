// What follows a convolution. Each operator takes our kernels for channels-last maps [B,C,H,W] of fp32 or bf16 on the
// CPU or of bf16 on a GPU, and LibTorch's for anything else. All are differentiable.
#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::ops {

// The largest value of each 2×2 window. An odd side's last pixels are dropped, or with `keep_edge` get their own.
at::Tensor max_pool(const at::Tensor& x, bool keep_edge);

// Batch norm, then GELU. The four other tensors are [C]. Given a `momentum`, it normalises by the batch's statistics
// and moves `mean` and `variance` that far towards them; otherwise it normalises by those.
at::Tensor norm_gelu(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& mean,
                     const at::Tensor& variance, std::optional<double> momentum, double epsilon);

}  // namespace flashcaps::ops
