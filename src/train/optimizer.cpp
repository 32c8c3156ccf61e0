#include "train/optimizer.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "train/muon.h"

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

Optimizer::Optimizer(const nn::Parameters& parameters, double weight_decay)
    : parameters_(parameters), weight_decay_(weight_decay) {
  for (const nn::Parameter& parameter : parameters.all()) {
    if (parameter.lr_scale == 0) continue;
    moments_["first_moment." + parameter.name] = at::zeros_like(parameter.value);
    if (!parameter.uses_muon) moments_["second_moment." + parameter.name] = at::zeros_like(parameter.value);
  }
}

void Optimizer::update(int64_t step, int64_t steps, double lr) {
  const at::NoGradGuard no_grad;
  for (const nn::Parameter& parameter : parameters_.all()) {
    const at::Tensor gradient = std::exchange(parameter.value.mutable_grad(), {});
    if (!gradient.defined()) continue;
    if (parameter.uses_muon) {
      muon_step(parameter.value, gradient, moments_.at("first_moment." + parameter.name),
                lr * parameter.lr_scale * muon_rate(steps));
    } else {
      adamw_step(parameter, gradient, step, lr);
    }
  }
}

// On LibTorch's fused kernel, which its C++ optimisers do not use. The kernel walks raw memory; autograd gives a
// gradient its parameter's strides, so the four tensors line up.
void Optimizer::adamw_step(const nn::Parameter& parameter, const at::Tensor& gradient, int64_t step, double lr) const {
  // The kernel multiplies the decay by the rate; dividing keeps a scaled rate from scaling the decay.
  const double decay = parameter.value.dim() > 1 ? weight_decay_ / parameter.lr_scale : 0;
  at::_fused_adamw_({parameter.value}, {gradient}, {moments_.at("first_moment." + parameter.name)},
                    {moments_.at("second_moment." + parameter.name)}, {}, {at::full({}, step + 1, gradient.options())},
                    lr * parameter.lr_scale, kBeta1, kBeta2, decay, kEpsilon, false, false);
}

}  // namespace flashcaps::train
