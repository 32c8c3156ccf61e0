#include "nn/batch_norm.h"

#include <ATen/ATen.h>

#include "ops/feature_maps/feature_maps.h"

namespace flashcaps::nn {
namespace {

// These values are near one, where a convolution's weights are near a fiftieth.
constexpr double kAffineLrScale = 3;

thread_local int keepers_of_statistics = 0;

}  // namespace

StatisticsKept::StatisticsKept() { ++keepers_of_statistics; }
StatisticsKept::~StatisticsKept() { --keepers_of_statistics; }

std::pair<at::Tensor, at::Tensor> StoredNorm::fold_into(const at::Tensor& conv_weight) const {
  const at::Tensor scale = weight / (variance + epsilon).sqrt();
  return {conv_weight * scale.view({-1, 1, 1, 1}), bias - mean * scale};
}

BatchNorm::BatchNorm(Parameters& parameters, const std::string& name, int64_t channels, const NormOptions& options)
    : epsilon_(options.epsilon),
      weight_(parameters.declare(
          {.name = name + ".weight", .shape = {channels}, .lr_scale = kAffineLrScale, .initial_mean = options.gain})),
      bias_(parameters.declare({.name = name + ".bias", .shape = {channels}, .lr_scale = kAffineLrScale})),
      mean_(parameters.declare({.name = name + ".mean",
                                .shape = {channels},
                                .lr_scale = 0,
                                .is_statistic = true,
                                .momentum = options.momentum})),
      variance_(parameters.declare({.name = name + ".variance",
                                    .shape = {channels},
                                    .lr_scale = 0,
                                    .initial_mean = options.first_variance,
                                    .is_statistic = true})) {}

at::Tensor BatchNorm::operator()(const at::Tensor& x, Mode mode) const {
  if (learns_from(x, mode)) return on_batch(x);
  return at::batch_norm(x, weight_.value, bias_.value, mean_.value, variance_.value, false, 0, epsilon_, true);
}

at::Tensor BatchNorm::then_gelu(const at::Tensor& x, Mode mode) const {
  return ops::norm_gelu(x, weight_.value, bias_.value, mean_.value, variance_.value,
                        learns_from(x, mode) ? std::optional(momentum_for(x)) : std::nullopt, epsilon_);
}

at::Tensor BatchNorm::on_batch(const at::Tensor& x) const {
  return at::batch_norm(x, weight_.value, bias_.value, mean_.value, variance_.value, true, momentum_for(x), epsilon_,
                        true);
}

// An epoch's last batch may be a few images, and validation comes straight after it.
double BatchNorm::momentum_for(const at::Tensor& x) const {
  if (keepers_of_statistics > 0) return 0;
  if (mean_.control && mean_.control->momentum) return *mean_.control->momentum;
  return mean_.momentum * std::min(1.0, static_cast<double>(x.size(0)) / 16);
}

}  // namespace flashcaps::nn
