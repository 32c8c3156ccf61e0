#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cpu/conv/method.h"
#include "ops/conv2d/conv2d.h"
#include "ops/support.h"

namespace flashcaps::ops {
namespace {

Activation as_activation(int64_t code) {
  TORCH_CHECK_VALUE(code >= 0 && code <= static_cast<int64_t>(Activation::kElu),
                    "conv2d: expected an activation of 0 (none), 1 (ReLU) or 2 (ELU), got ", code);
  return static_cast<Activation>(code);
}

std::array<int64_t, 4> checked_output_sizes(const at::Tensor& x, const at::Tensor& weight, int64_t stride,
                                            int64_t padding, int64_t activation, int64_t method) {
  const kernels::ConvShape shape = conv_shape(x, weight, stride, padding);
  as_activation(activation);
  TORCH_CHECK_VALUE(
      (x.scalar_type() == at::kFloat || x.scalar_type() == at::kBFloat16) && weight.scalar_type() == at::kFloat,
      "conv2d: expected x in fp32 or bf16 and weight in fp32, got types ", x.scalar_type(), " and ",
      weight.scalar_type());
  TORCH_CHECK_VALUE(kernels::method_fits(method, shape), "conv2d: method ", method, " does not fit a kernel of ",
                    shape.kernel, " with stride ", stride, " and padding ", padding);
  return {shape.batch, shape.outputs, shape.out_height(), shape.out_width()};
}

at::Tensor empty_channels_last(at::IntArrayRef sizes, const at::Tensor& like) {
  return at::empty(sizes, like.options(), at::MemoryFormat::ChannelsLast);
}

at::Tensor conv2d_by_code(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                          int64_t stride, int64_t padding, int64_t activation) {
  return conv2d(x, weight, bias, stride, padding, as_activation(activation));
}

}  // namespace

kernels::ConvShape conv_shape(const at::Tensor& x, const at::Tensor& weight, int64_t stride, int64_t padding) {
  TORCH_CHECK_VALUE(x.dim() == 4 && weight.dim() == 4 && x.size(1) == weight.size(1) &&
                        weight.size(2) == weight.size(3) && x.numel() > 0 && weight.numel() > 0,
                    "conv2d: expected x [batch, inputs, height, width] and weight [outputs, inputs, kernel, kernel], "
                    "got shapes ",
                    x.sizes(), " and ", weight.sizes());
  TORCH_CHECK_VALUE(stride >= 1 && padding >= 0,
                    "conv2d: expected a stride of at least 1 and a padding of at least 0, ", "got ", stride, " and ",
                    padding);
  TORCH_CHECK_VALUE(std::min(x.size(2), x.size(3)) + 2 * padding >= weight.size(2), "conv2d: the kernel of ",
                    weight.size(2), " is larger than the padded input of shape ", x.sizes());
  return {x.size(0), x.size(2), x.size(3), x.size(1), weight.size(0), weight.size(2), stride, padding};
}

at::Tensor empty_conv_output(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                             int64_t stride, int64_t padding, int64_t activation, int64_t method) {
  const auto sizes = checked_output_sizes(x, weight, stride, padding, activation, method);
  if (bias) {
    TORCH_CHECK_VALUE(bias->sizes().equals({sizes[1]}) && bias->scalar_type() == at::kFloat,
                      "conv2d: expected a bias of ", sizes[1], " in fp32, got shape ", bias->sizes(), " and type ",
                      bias->scalar_type());
  }
  return empty_channels_last(sizes, x);
}

TensorTriple empty_conv_gradients(const at::Tensor& grad_output, const at::Tensor& x, const at::Tensor& weight,
                                  const at::Tensor& output, int64_t stride, int64_t padding, int64_t activation,
                                  int64_t method, std::array<bool, 3> wanted) {
  const auto sizes = checked_output_sizes(x, weight, stride, padding, activation, method);
  for (const at::Tensor& tensor : {grad_output, output}) {
    TORCH_CHECK_VALUE(tensor.sizes().equals(sizes) && tensor.scalar_type() == x.scalar_type(),
                      "conv2d: expected an output and its gradient of ", at::IntArrayRef(sizes), " in ",
                      x.scalar_type(), ", got ", tensor.sizes(), " in ", tensor.scalar_type());
  }
  TORCH_CHECK_VALUE(!wanted[0] || method != kernels::kPatches, "conv2d: patches give no gradient of the input");
  return {wanted[0] ? empty_channels_last(x.sizes(), x) : x.new_empty({0}),
          wanted[1] ? empty_channels_last(weight.sizes(), weight) : weight.new_empty({0}),
          weight.new_empty({wanted[2] ? weight.size(0) : 0})};
}

at::Tensor conv2d_forward(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                          int64_t stride, int64_t padding, int64_t activation, int64_t method) {
  static const auto op = find_operator<decltype(conv2d_forward)>("flashcaps::_conv2d_forward");
  return op.call(x, weight, bias, stride, padding, activation, method);
}

TensorTriple conv2d_backward(const at::Tensor& grad_output, const at::Tensor& x, const at::Tensor& weight,
                             const at::Tensor& output, int64_t stride, int64_t padding, int64_t activation,
                             int64_t method, std::array<bool, 3> wanted) {
  static const auto op = find_operator<decltype(conv2d_backward)>("flashcaps::_conv2d_backward");
  return op.call(grad_output, x, weight, output, stride, padding, activation, method, wanted);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("_conv2d(Tensor x, Tensor weight, Tensor? bias, int stride, int padding, int activation) -> Tensor",
              &conv2d_by_code);
  library.def(
      "_conv2d_forward(Tensor x, Tensor weight, Tensor? bias, int stride, int padding, int activation, int method) "
      "-> Tensor");
  library.def(
      "_conv2d_backward(Tensor grad_output, Tensor x, Tensor weight, Tensor output, int stride, int padding, "
      "int activation, int method, bool[3] wanted) -> (Tensor, Tensor, Tensor)");
  library.impl("_conv2d_forward", c10::kMeta, &empty_conv_output);
  library.impl("_conv2d_backward", c10::kMeta, &empty_conv_gradients);
}

}  // namespace flashcaps::ops
