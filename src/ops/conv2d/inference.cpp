#include "ops/conv2d/inference.h"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "kernels/cpu/matrix_product.h"
#include "ops/feature_maps/views.h"

namespace flashcaps::ops {

namespace {

at::Tensor multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias, Activation activation,
                    bool is_symmetric) {
  const auto as_matrix = [](const at::Tensor& of) { return kernels::Matrix{floats(of), of.stride(0), of.stride(1)}; };
  at::Tensor result = left.new_empty({left.size(0), right.size(1)});
  kernels::multiply({left.size(0), right.size(1), left.size(1), as_matrix(left.contiguous()),
                     as_matrix(right.stride(0) == 1 ? right : right.contiguous()), result.data_ptr<float>(),
                     right.size(1), false, is_symmetric},
                    bias.defined() ? floats(bias.contiguous()) : nullptr, activation, parallel_for);
  return result;
}

}  // namespace

bool suits_inference(at::TensorList inputs) {
  return !at::autocast::is_autocast_enabled(at::kCPU) && std::ranges::all_of(inputs, [](const at::Tensor& input) {
    return kernels_can_read_directly(input) && input.scalar_type() == at::kFloat &&
           !(at::GradMode::is_enabled() && input.requires_grad());
  });
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                  Activation activation) {
  if (!suits_inference({x, weight, bias.value_or(x)}) || x.size(-1) != weight.size(1))
    return activate_in_place(at::linear(x, weight, bias), activation);
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes.back() = weight.size(0);
  return multiply(x.reshape({-1, x.size(-1)}), weight.t(), bias ? bias->expand({weight.size(0)}) : at::Tensor(),
                  activation, false)
      .view(sizes);
}

at::Tensor matrix_product(const at::Tensor& left, const at::Tensor& right, bool is_symmetric) {
  return suits_inference({left, right}) ? multiply(left, right, {}, Activation::kNone, is_symmetric) : left.mm(right);
}

at::Tensor depthwise_conv2d(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                            int64_t stride, int64_t padding, Activation activation) {
  const int64_t kernel = weight.size(2);
  if (!suits_inference({x, weight, bias.value_or(x)}) || x.size(1) != weight.size(0) ||
      !kernels::has_depthwise_kernel(kernel, stride) || std::min(x.size(2), x.size(3)) + 2 * padding < kernel) {
    return activate_in_place(at::conv2d(x, weight, bias, both(stride), both(padding), both(1), weight.size(0)),
                             activation);
  }
  const kernels::ConvShape shape{x.size(0), x.size(2), x.size(3), x.size(1), x.size(1), kernel, stride, padding};
  at::Tensor output = at::empty({shape.batch, shape.outputs, shape.out_height(), shape.out_width()}, x.options(),
                                at::MemoryFormat::ChannelsLast);
  kernels::depthwise_conv_forward(
      {shape, activation, values(channels_last(x)), values(weight.flatten(1).t().contiguous()), values(output),
       bias ? floats(bias->contiguous()) : nullptr},
      parallel_for);
  return output;
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("_linear(Tensor x, Tensor weight, Tensor? bias, int activation) -> Tensor",
              [](const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                 int64_t activation) { return ops::linear(x, weight, bias, static_cast<Activation>(activation)); });
  library.def("_matrix_product(Tensor left, Tensor right, bool is_symmetric) -> Tensor", &matrix_product);
}

}  // namespace flashcaps::ops
