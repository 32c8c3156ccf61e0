// Chooses between our kernels and the twin.
#include "ops/conv2d/conv2d.h"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>

#include "kernels/cpu/conv/method.h"
#include "ops/back_ends.h"
#include "ops/conv2d/inference.h"
#include "ops/feature_maps/views.h"

namespace flashcaps::ops {
namespace {

thread_local bool fast_allowed = true;

// Whatever else comes, wrong calls included, is LibTorch's to handle.
bool suits_our_kernels(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias) {
  const auto is_supported = [&](const at::Tensor& tensor) {
    return kernels_can_read(tensor) &&
           (tensor.scalar_type() == x.scalar_type() || at::autocast::is_autocast_enabled(at::kCPU));
  };
  return is_supported(x) && is_supported(weight) && (!bias || is_supported(*bias)) && x.dim() == 4 &&
         weight.dim() == 4 && weight.size(2) == weight.size(3);
}

// cuDNN pads the channels of each pixel to eight, and so spends most of an image's first layer on zeros. As rows of a
// matrix, the windows need that padding only once.
constexpr int64_t kChannelMultiple = 8;

at::Tensor conv2d_by_windows(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                             int64_t stride, int64_t padding, Activation activation) {
  const at::Tensor padded = padding == 0 ? x : at::constant_pad_nd(x, {padding, padding, padding, padding});
  const at::Tensor windows =
      padded.unfold(2, weight.size(2), stride).unfold(3, weight.size(3), stride).permute({0, 2, 3, 4, 5, 1});
  const at::Tensor matrix = weight.permute({0, 2, 3, 1}).flatten(1);
  const int64_t depth = matrix.size(1);
  const at::Tensor rows =
      x.new_zeros({windows.size(0) * windows.size(1) * windows.size(2), kernels::round_up(depth, kChannelMultiple)},
                  at::autocast::get_autocast_dtype(x.device().type()));
  rows.narrow(1, 0, depth).view(windows.sizes()).copy_(windows);
  return activate_in_place(at::linear(rows, at::constant_pad_nd(matrix, {0, rows.size(1) - depth}), bias), activation)
      .unflatten(0, windows.sizes().slice(0, 3))
      .permute({0, 3, 1, 2});
}

bool suits_windows(const at::Tensor& x, const at::Tensor& weight) {
  return runs_cuda_kernels(x.device()) && at::autocast::is_autocast_enabled(x.device().type()) && !needs_twin(x) &&
         !at::isTensorSubclassLike(x) && !x.requires_grad() && x.dim() == 4 && x.numel() > 0 && weight.dim() == 4 &&
         x.size(1) == weight.size(1) && x.size(1) < kChannelMultiple;
}

}  // namespace

FastConvolutions::FastConvolutions(bool allowed) : were_allowed_(std::exchange(fast_allowed, allowed)) {}
FastConvolutions::~FastConvolutions() { fast_allowed = were_allowed_; }
bool FastConvolutions::are_allowed() { return fast_allowed; }

at::Tensor activate_in_place(at::Tensor x, Activation activation) {
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kRelu:
      return at::relu_(x);
    case Activation::kElu:
      return at::elu_(x);
    // The backward of these needs their input.
    case Activation::kGelu:
      return x.requires_grad() ? at::gelu(x) : at::gelu_(x);
    case Activation::kHardSwish:
      return x.requires_grad() ? at::hardswish(x) : at::hardswish_(x);
  }
  return x;
}

at::Tensor conv2d_twin(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                       int64_t stride, int64_t padding, Activation activation) {
  return activate_in_place(at::conv2d(x, weight, bias, both(stride), both(padding), both(1)), activation);
}

at::Tensor conv2d(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias, int64_t stride,
                  int64_t padding, Activation activation) {
  if (fast_allowed && suits_windows(x, weight)) return conv2d_by_windows(x, weight, bias, stride, padding, activation);
  if (fast_allowed && suits_inference({x, weight}) && x.dim() == 4 && weight.dim() == 4 &&
      weight.size(2) * weight.size(3) == 1 && stride == 1 && padding == 0) {
    return ops::linear(x.permute({0, 2, 3, 1}), weight.flatten(1), bias, activation).permute({0, 3, 1, 2});
  }
  if (activation > Activation::kElu)
    return activate_in_place(conv2d(x, weight, bias, stride, padding, Activation::kNone), activation);
  const at::ScalarType type =
      at::autocast::is_autocast_enabled(at::kCPU) ? at::autocast::get_autocast_dtype(at::kCPU) : x.scalar_type();
  std::optional<int64_t> method;
  if (fast_allowed && is_fp32_or_bf16(type) && suits_our_kernels(x, weight, bias)) {
    const bool training = at::GradMode::is_enabled();
    method = kernels::choose_method(conv_shape(x, weight, stride, padding),
                                    {.bf16 = type == at::kBFloat16,
                                     .input_gradient = training && x.requires_grad(),
                                     .weight_gradient = training && weight.requires_grad()});
  }
  if (!method) return conv2d_twin(x, weight, bias, stride, padding, activation);
  // Converted here, so that the backward finds them converted.
  const auto dense = [](const at::Tensor& tensor, at::ScalarType to) {
    return tensor.to(to).contiguous(at::MemoryFormat::ChannelsLast);
  };
  return conv2d_forward(dense(x, type), dense(weight, at::kFloat), bias ? bias->to(at::kFloat) : bias, stride, padding,
                        static_cast<int64_t>(activation), *method);
}

}  // namespace flashcaps::ops
