#pragma once

#include "ops/conv2d/conv2d.h"

namespace flashcaps::ops {

// A square convolution whose weights no longer change, so that they are arranged for our kernels only once. Its
// tensors, and those that it is given, must pass suits_inference().
class FixedConv {
 public:
  // weight [O,C,k,k], or for a filter of each channel [C,1,k,k]; bias [O]
  FixedConv(const at::Tensor& weight, const at::Tensor& bias, int64_t stride, int64_t padding, bool is_depthwise);

  // activation(convolution + bias + residual). The residual may be undefined.
  at::Tensor operator()(const at::Tensor& x, Activation activation, const at::Tensor& residual) const;

 private:
  at::Tensor weight_, packed_;
  at::Tensor bias_;  // Padded as the packed weights are.
  int64_t stride_, padding_;
  bool is_depthwise_;
};

// The same for the result of any convolution, in place where no gradient needs that result.
at::Tensor add_and_activate(at::Tensor y, const at::Tensor& residual, Activation activation);

}  // namespace flashcaps::ops
