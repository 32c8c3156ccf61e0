#include "train/optimizer.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "ops/support.h"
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

Optimizer::Optimizer(const nn::Parameters& parameters, double weight_decay) {
  for (const nn::Parameter& parameter : parameters.all()) {
    if (parameter.lr_scale == 0) continue;
    moments_["first_moment." + parameter.name] = at::zeros_like(parameter.value);
    if (!parameter.uses_muon) moments_["second_moment." + parameter.name] = at::zeros_like(parameter.value);
    // The kernel multiplies the decay by the rate; dividing keeps a scaled rate from scaling the run's decay.
    const double decay =
        parameter.weight_decay.value_or(parameter.value.dim() > 1 ? weight_decay / parameter.lr_scale : 0);
    const Group own{parameter.uses_muon, decay, parameter.lr_scale};
    const auto kind = [](const Group& of) { return std::tuple(of.uses_muon, of.weight_decay, of.lr_scale); };
    const auto found = std::ranges::find(groups_, kind(own), kind);
    (found == groups_.end() ? groups_.emplace_back(own) : *found).members.push_back(&parameter);
  }
  rates_ = parameters.all().front().value.new_empty({std::ssize(groups_) + 1});
}

void Optimizer::set_step(int64_t step, int64_t steps, double lr) {
  std::vector<float> rates;
  rates.reserve(groups_.size() + 1);
  for (const Group& group : groups_) rates.push_back(lr * group.lr_scale * (group.uses_muon ? muon_rate(steps) : 1));
  rates.push_back(static_cast<float>(step + 1));
  rates_.copy_(ops::upload(at::tensor(rates), rates_.device()));
}

void Optimizer::update(bool in_bf16) {
  const at::NoGradGuard no_grad;
  std::vector<MuonWeight> by_muon;
  for (int64_t at = 0; const Group& group : groups_) {
    const at::Tensor rate = rates_[at++];
    if (!group.uses_muon) adamw_step(group, rate);
    for (const nn::Parameter* parameter : group.members) {
      const at::Tensor gradient = std::exchange(parameter->value.mutable_grad(), {});
      if (group.uses_muon && gradient.defined())
        by_muon.push_back({parameter->value, gradient, moments_.at("first_moment." + parameter->name), rate});
    }
  }
  muon_step(by_muon, in_bf16);
}

// On LibTorch's fused kernel, which its C++ optimisers do not use. The kernel walks raw memory; autograd gives a
// gradient its parameter's strides, so the four tensors line up.
void Optimizer::adamw_step(const Group& group, const at::Tensor& lr) const {
  std::vector<at::Tensor> values;
  std::vector<at::Tensor> gradients;
  std::vector<at::Tensor> first_moments;
  std::vector<at::Tensor> second_moments;
  for (const nn::Parameter* parameter : group.members) {
    if (!parameter->value.grad().defined()) continue;
    // Flat, since CUDA's kernel also demands equal strides along axes of size one.
    const auto flat = [](const at::Tensor& dense) { return dense.as_strided({dense.numel()}, {1}); };
    values.push_back(flat(parameter->value));
    gradients.push_back(flat(parameter->value.grad()));
    first_moments.push_back(flat(moments_.at("first_moment." + parameter->name)));
    second_moments.push_back(flat(moments_.at("second_moment." + parameter->name)));
  }
  if (values.empty()) return;
  at::_fused_adamw_(values, gradients, first_moments, second_moments, {}, std::vector(values.size(), rates_[-1]), lr,
                    kBeta1, kBeta2, group.weight_decay, kEpsilon, false, false);
}

}  // namespace flashcaps::train
