#include "nn/layers.h"

#include <ATen/ATen.h>

#include "ops/conv2d/inference.h"
#include "ops/feature_maps/feature_maps.h"
#include "ops/support.h"

namespace flashcaps::nn {
namespace {

using ops::activate_in_place;
using ops::Activation;

std::vector<int64_t> weight_shape(const ConvOptions& options) {
  return {options.outputs, options.inputs / options.groups, options.extent == Extent::kRow ? 1 : options.kernel,
          options.extent == Extent::kColumn ? 1 : options.kernel};
}

}  // namespace

Linear::Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
               const LinearOptions& options)
    : weight_(parameters.declare({.name = name + ".weight",
                                  .shape = {outputs, inputs},
                                  .initial_std = options.gain / std::sqrt(3 * inputs),
                                  .lr_scale = options.lr_scale,
                                  .per_class = options.per_class})),
      bias_(parameters.declare(
          {.name = name + ".bias", .shape = {outputs}, .lr_scale = options.lr_scale, .per_class = options.per_class})) {
}

at::Tensor Linear::operator()(const at::Tensor& x, Activation activation) const {
  return ops::linear(x, weight_.value, bias_.value, activation);
}

LayerNorm::LayerNorm(Parameters& parameters, const std::string& name, int64_t channels)
    : weight_(parameters.declare({.name = name + ".weight", .shape = {channels}, .initial_mean = 1})),
      bias_(parameters.declare({.name = name + ".bias", .shape = {channels}})) {}

at::Tensor LayerNorm::operator()(const at::Tensor& x) const {
  return at::layer_norm(x, weight_.shape, weight_.value, bias_.value, kEpsilon);
}

ops::Affine LayerNorm::fold_into(const ops::Affine& next) const {
  return {next.weight * weight_.value, ops::linear(bias_.value, next.weight, next.bias)};
}

LinearOptions hidden_linear(int64_t inputs) {
  return {.gain = std::sqrt(3), .lr_scale = std::sqrt(300 / static_cast<double>(inputs))};
}

ConvOptions hidden_conv(int64_t inputs, int64_t outputs, int64_t kernel, Activation activation, bool batch_norm) {
  // At the default lr, a step moves a weight by 2% of its first size; batch norm bears twice that.
  const double lr_scale = std::sqrt(300 / static_cast<double>(inputs * kernel * kernel)) * (batch_norm ? 2 : 1);
  return {.inputs = inputs,
          .outputs = outputs,
          .kernel = kernel,
          .padding = kernel / 2,
          .activation = activation,
          .batch_norm = batch_norm,
          .gain = activation == Activation::kRelu && !batch_norm ? std::sqrt(2) : 1,
          .lr_scale = lr_scale};
}

Conv::Conv(Parameters& parameters, const std::string& name, const ConvOptions& options)
    : options_(options),
      weight_(parameters.declare(
          {.name = name + ".weight",
           .shape = weight_shape(options),
           .initial_std =
               options.gain / std::sqrt(options.inputs * options.kernel * options.kernel) * std::sqrt(options.groups),
           .lr_scale = options.lr_scale,
           .layout = at::MemoryFormat::ChannelsLast,
           .uses_muon = options.uses_muon,
           .initialiser = options.initialiser})) {
  if (options.batch_norm) {
    NormOptions norm{.gain = options.gain, .epsilon = options.norm_epsilon};
    if (options.uses_muon) norm.momentum = kQuickMomentum;
    // Fixed filters may give variances far below one, and a short run would end before the stored ones had come down.
    if (options.lr_scale == 0) norm.first_variance = 0;
    norm_.emplace(parameters, name + ".norm", options.outputs, norm);
  } else if (options.bias) {
    bias_ = &parameters.declare({.name = name + ".bias", .shape = {options.outputs}, .lr_scale = options.lr_scale});
  }
}

at::Tensor Conv::operator()(const at::Tensor& x, Mode mode, const at::Tensor& residual) const {
  const ops::FixedConv* fixed = fixed_for(x, mode);
  const at::Tensor y = fixed != nullptr ? (*fixed)(x, options_.activation, residual)
                       : residual.defined()
                           ? ops::add_and_activate(activated(x, mode, Activation::kNone), residual, options_.activation)
                           : activated(x, mode, options_.activation);
  return options_.pool == Pool::kAfterActivation ? ops::max_pool(y, options_.pool_keeps_edge) : y;
}

const ops::FixedConv* Conv::fixed_for(const at::Tensor& x, Mode mode) const {
  const bool is_depthwise =
      options_.groups > 1 && options_.groups == options_.inputs && options_.groups == options_.outputs;
  const bool is_plain = options_.extent == Extent::kSquare && options_.dilation == 1 && !options_.gelu &&
                        options_.pool != Pool::kBeforeNorm && (options_.groups == 1 || is_depthwise);
  const bool is_fixed = weight_.is_fixed && (!norm_ || (norm_->is_fixed() && !norm_->learns(mode)));
  if (!is_plain || !is_fixed || !ops::FastConvolutions::are_allowed() || !ops::suits_inference({x, weight_.value}))
    return nullptr;
  std::call_once(fixed_->made, [&] {
    const c10::InferenceMode outlives_this_call(false);
    const at::NoGradGuard no_grad;
    const auto [weight, bias] =
        norm_ ? norm_->stored().fold_into(weight_.value)
              : std::pair(weight_.value.detach(),
                          bias_ != nullptr ? bias_->value.detach() : weight_.value.new_zeros({options_.outputs}));
    fixed_->conv.emplace(weight, bias, options_.stride, options_.padding, is_depthwise);
  });
  return &fixed_->conv.value();
}

at::Tensor Conv::activated(const at::Tensor& x, Mode mode, Activation activation) const {
  const std::optional<at::Tensor> own_bias = bias_ != nullptr ? std::optional(bias_->value) : std::nullopt;
  // The norm cannot be folded in before a pool: a negative scale would turn the maximum into the minimum.
  if (options_.pool == Pool::kBeforeNorm || options_.gelu) {
    at::Tensor y = convolve(x, weight_.value, own_bias, Activation::kNone);
    if (options_.pool == Pool::kBeforeNorm) y = ops::max_pool(y, options_.pool_keeps_edge);
    if (!norm_) return activate_in_place(y, activation);
    return options_.gelu ? norm_->then_gelu(y, mode) : activate_in_place((*norm_)(y, mode), activation);
  }
  if (!norm_) return convolve(x, weight_.value, own_bias, activation);
  // One value a channel has no spread to normalise by.
  if (norm_->learns(mode) && x.size(0) * convolved_side(x.size(2)) * convolved_side(x.size(3)) > 1) {
    return activate_in_place(norm_->on_batch(convolve(x, weight_.value, {}, Activation::kNone)), activation);
  }
  const auto [weight, bias] = norm_->stored().fold_into(weight_.value);
  return convolve(x, weight, bias, activation);
}

at::Tensor Conv::convolve(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                          Activation activation) const {
  if (options_.extent != Extent::kSquare) {
    const std::array padding{weight_.shape[2] / 2, weight_.shape[3] / 2};
    return activate_in_place(at::conv2d(x, weight, bias, ops::both(1), padding, ops::both(1)), activation);
  }
  if (options_.dilation == 1 && options_.groups == 1)
    return ops::conv2d(x, weight, bias, options_.stride, options_.padding, activation);
  if (options_.dilation == 1 && options_.groups == options_.inputs && options_.groups == options_.outputs)
    return ops::depthwise_conv2d(x, weight, bias, options_.stride, options_.padding, activation);
  return activate_in_place(at::conv2d(x, weight, bias, ops::both(options_.stride), ops::both(options_.padding),
                                      ops::both(options_.dilation), options_.groups),
                           activation);
}

}  // namespace flashcaps::nn
