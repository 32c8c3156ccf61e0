#include "train/optimizer.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

namespace flashcaps::train {
namespace {

constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.99;
constexpr double kEpsilon = 1e-8;

}  // namespace

double schedule(int64_t step, int64_t steps, double warmup) {
  const double progress = (static_cast<double>(step) + 0.5) / static_cast<double>(steps);
  return progress < warmup ? progress / warmup : (1 - progress) / (1 - warmup);
}

AdamW::AdamW(const nn::Parameters& parameters, double weight_decay)
    : parameters_(parameters), weight_decay_(weight_decay) {
  for (const nn::Parameter& parameter : parameters.all()) {
    if (parameter.rate == 0) continue;
    moments_["first_moment." + parameter.name] = at::zeros_like(parameter.value);
    moments_["second_moment." + parameter.name] = at::zeros_like(parameter.value);
  }
}

void AdamW::update(int64_t step, double rate) {
  const at::NoGradGuard no_grad;
  for (const nn::Parameter& parameter : parameters_.all()) {
    // The kernel walks raw memory. Autograd gives a gradient its parameter's strides, so the four tensors line up.
    const at::Tensor gradient = std::exchange(parameter.value.mutable_grad(), {});
    if (!gradient.defined()) continue;
    // The kernel multiplies the decay by the rate; dividing keeps a scaled rate from scaling the decay.
    const double decay = parameter.value.dim() > 1 ? weight_decay_ / parameter.rate : 0;
    at::_fused_adamw_({parameter.value}, {gradient}, {moments_.at("first_moment." + parameter.name)},
                      {moments_.at("second_moment." + parameter.name)}, {},
                      {at::full({}, step + 1, gradient.options())}, rate * parameter.rate, kBeta1, kBeta2, decay,
                      kEpsilon, false, false);
  }
}

}  // namespace flashcaps::train
