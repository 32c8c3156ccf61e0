#include "ops/conv2d/fixed.h"

#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cpu/conv/method.h"
#include "ops/conv2d/inference.h"
#include "ops/feature_maps/views.h"

namespace flashcaps::ops {

using kernels::kPackedColumns;

at::Tensor add_and_activate(at::Tensor y, const at::Tensor& residual, Activation activation) {
  if (residual.defined()) y = y.requires_grad() ? y + residual : y.add_(residual);
  return activate_in_place(std::move(y), activation);
}

FixedConv::FixedConv(const at::Tensor& weight, const at::Tensor& bias, int64_t stride, int64_t padding,
                     bool is_depthwise)
    : weight_(channels_last(weight)), stride_(stride), padding_(padding), is_depthwise_(is_depthwise) {
  const int64_t spare = kernels::round_up(weight.size(0), kPackedColumns) - weight.size(0);
  bias_ = at::constant_pad_nd(bias, {0, spare}).contiguous();
  const at::Tensor rows = weight_.permute({0, 2, 3, 1}).flatten(1);
  if (is_depthwise) {
    weight_ = rows.t().contiguous().t().view(weight.sizes());
    return;
  }
  packed_ = at::constant_pad_nd(rows, {0, 0, 0, spare}).unflatten(0, {-1, kPackedColumns}).transpose(1, 2).contiguous();
}

at::Tensor FixedConv::operator()(const at::Tensor& x, Activation activation, const at::Tensor& residual) const {
  const auto unfused = [&](const auto& convolve) {
    const Activation at_once = residual.defined() ? Activation::kNone : activation;
    const at::Tensor y = convolve(x, weight_, bias_.narrow(0, 0, weight_.size(0)), stride_, padding_, at_once);
    return residual.defined() ? add_and_activate(y, residual, activation) : y;
  };
  if (is_depthwise_) return unfused(ops::depthwise_conv2d);

  kernels::ConvShape shape = conv_shape(x, weight_, stride_, padding_);
  const bool is_first_layer = shape.inputs <= 4;
  // Tiles transform the weights on every call, which pays only on many pixels.
  const int64_t pixels = shape.batch * shape.out_height() * shape.out_width();
  const bool saves_products =
      !is_first_layer && shape.kernel > 1 && pixels > shape.outputs && kernels::choose_method(shape, {});
  if (saves_products || activation == Activation::kElu || activation == Activation::kGelu) return unfused(ops::conv2d);

  at::Tensor input = channels_last(x);
  // Padded, a row of the kernel meets its few channels in one piece.
  if (is_first_layer && padding_ > 0) {
    input = channels_last(at::constant_pad_nd(input, {padding_, padding_, padding_, padding_}));
    shape = conv_shape(input, weight_, stride_, 0);
  }
  at::Tensor output = at::empty({shape.batch, shape.outputs, shape.out_height(), shape.out_width()}, x.options(),
                                at::MemoryFormat::ChannelsLast);
  const at::Tensor added = residual.defined() ? channels_last(residual.expand_as(output)) : residual;
  if (output.numel() > 0) {
    kernels::packed_conv_forward({shape, activation, floats(input), floats(packed_), floats(bias_),
                                  added.defined() ? floats(added) : nullptr, output.data_ptr<float>()},
                                 parallel_for);
  }
  return output;
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def(
      "_fixed_conv2d(Tensor x, Tensor weight, Tensor bias, Tensor? residual, int stride, int padding, int activation) "
      "-> Tensor",
      [](const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, const OptionalTensor& residual,
         int64_t stride, int64_t padding, int64_t activation) {
        return FixedConv(weight, bias, stride, padding, weight.size(1) != x.size(1))(
            x, static_cast<Activation>(activation), residual.value_or(at::Tensor()));
      });
}

}  // namespace flashcaps::ops
