#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/cpu/conv/conv.h"

namespace flashcaps::ops {

using kernels::Activation;

// x [B,C,H,W], weight [O,C,k,k], bias [O] -> activation(convolution + bias) [B,O,OH,OW]. Differentiable, and follows
// autocast. It takes our kernels where kernels::choose_method expects them to be faster, and the twin elsewhere.
at::Tensor conv2d(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias, int64_t stride,
                  int64_t padding, Activation activation);

at::Tensor activate_in_place(at::Tensor x, Activation activation);

// The definition of the operator: LibTorch's convolution, then the activation.
at::Tensor conv2d_twin(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                       int64_t stride, int64_t padding, Activation activation);

// While one lives, this thread's conv2d may take our kernels, or always takes the twin.
class FastConvolutions {
 public:
  explicit FastConvolutions(bool allowed);
  ~FastConvolutions();
  FastConvolutions(const FastConvolutions&) = delete;
  FastConvolutions& operator=(const FastConvolutions&) = delete;

  static bool are_allowed();

 private:
  bool were_allowed_;
};

// Our kernels, through the dispatcher. `x` is fp32 or bf16, and so are the output and their gradients; weight and bias
// are fp32. `method` is a tile size or kernels::kPatches. The backward gives the gradients of x, weight and bias, and
// an empty tensor for each that is not `wanted`.
using TensorTriple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
at::Tensor conv2d_forward(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                          int64_t stride, int64_t padding, int64_t activation, int64_t method);
TensorTriple conv2d_backward(const at::Tensor& grad_output, const at::Tensor& x, const at::Tensor& weight,
                             const at::Tensor& output, int64_t stride, int64_t padding, int64_t activation,
                             int64_t method, std::array<bool, 3> wanted);

// For the back ends: the checked sizes of a call, and its results, uninitialised and channels-last.
kernels::ConvShape conv_shape(const at::Tensor& x, const at::Tensor& weight, int64_t stride, int64_t padding);
at::Tensor empty_conv_output(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                             int64_t stride, int64_t padding, int64_t activation, int64_t method);
TensorTriple empty_conv_gradients(const at::Tensor& grad_output, const at::Tensor& x, const at::Tensor& weight,
                                  const at::Tensor& output, int64_t stride, int64_t padding, int64_t activation,
                                  int64_t method, std::array<bool, 3> wanted);

}  // namespace flashcaps::ops
