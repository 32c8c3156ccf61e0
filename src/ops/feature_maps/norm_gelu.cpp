#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/feature_maps/cuda.h"
#include "ops/feature_maps/feature_maps.h"
#include "ops/feature_maps/views.h"
#include "ops/second_order.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

int64_t values_per_channel(const at::Tensor& x) { return x.numel() / x.size(1); }
at::Tensor empty_sums(const at::Tensor& x) { return at::empty({x.size(0), 2, x.size(1)}, at::kFloat); }

kernels::NormCall norm_call(const at::Tensor& x, const at::Tensor& mean, const at::Tensor& scale,
                            const at::Tensor& bias) {
  return {map_shape(x), values(x), floats(mean), floats(scale), floats(bias)};
}

at::Tensor activated(const kernels::NormCall& call, const at::Tensor& x) {
  at::Tensor output = at::empty_like(x);
  kernels::norm_gelu_forward(call, values(output), parallel_for);
  return output;
}

// Each channel's mean and variance, in one pass. The sums are taken around a rough mean, or a large one would swamp the
// variance.
std::pair<at::Tensor, at::Tensor> statistics_of(const at::Tensor& x) {
  const at::Tensor centre = x.select(3, x.size(3) / 2).select(2, x.size(2) / 2).mean(0, false, at::kFloat).contiguous();
  const at::Tensor sums = empty_sums(x);
  kernels::centred_sums({map_shape(x), values(x), floats(centre)}, sums.data_ptr<float>(), parallel_for);
  const at::Tensor means = sums.sum(0) / values_per_channel(x);
  return {centre + means[0], (means[1] - means[0].square()).clamp_min(0)};
}

// `mean` and `inverse_deviation` are those of x, and the gradient of x takes account of that.
struct NormGelu : torch::autograd::Function<NormGelu> {
  static constexpr size_t kArguments = 7;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, const at::Tensor& mean, const at::Tensor& inverse_deviation,
                            double epsilon, bool by_cuda) {
    const variable_list inputs{x, weight, bias, mean, inverse_deviation};
    context->save_for_backward(inputs);
    context->saved_data["epsilon"] = epsilon;
    context->saved_data["by_cuda"] = by_cuda;
    return by_cuda ? norm_gelu_cuda(inputs) : activated(norm_call(x, mean, weight * inverse_deviation, bias), x);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& grad = grad_outputs[0];
    variable_list grads;
    if (needs_twin_gradients(grad)) {
      grads = twin_gradients(saved, grad, context->saved_data["epsilon"].toDouble());
    } else if (context->saved_data["by_cuda"].toBool()) {
      grads = norm_gelu_gradients_cuda(saved, grad, context->needs_input_grad(0));
    } else {
      grads = fused_gradients(saved, channels_last(grad), context->needs_input_grad(0));
    }
    grads.resize(kArguments);
    return grads;
  }

  static variable_list twin_gradients(const variable_list& saved, const at::Tensor& grad_output, double epsilon) {
    return differentiable_gradients({saved[0], saved[1], saved[2]}, grad_output, [&](const variable_list& x) {
      return at::gelu(at::batch_norm(x[0], x[1], x[2], {}, {}, true, 0, epsilon, true));
    });
  }

  static variable_list fused_gradients(const variable_list& saved, const at::Tensor& grad_output, bool for_x) {
    const auto& [x, weight, bias, mean, inverse_deviation] = std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
    const at::Tensor scale = weight * inverse_deviation;
    const kernels::NormCall call = norm_call(x, mean, scale, bias);
    const at::Tensor grad = at::empty_like(x);
    const at::Tensor sums = empty_sums(x);
    kernels::gelu_backward(call, values(grad_output), values(grad), sums.data_ptr<float>(), parallel_for);
    const at::Tensor totals = sums.sum(0);
    const at::Tensor grad_bias = totals[0].clone();
    const at::Tensor grad_weight = totals[1] * inverse_deviation;
    if (!for_x) return {{}, grad_weight, grad_bias};
    const int64_t count = values_per_channel(x);
    kernels::norm_backward(call, floats(grad_bias / count), floats(grad_weight * inverse_deviation / count),
                           values(grad), parallel_for);
    return {grad, grad_weight, grad_bias};
  }
};

}  // namespace

at::Tensor norm_gelu(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& mean,
                     const at::Tensor& variance, std::optional<double> momentum, double epsilon) {
  if (momentum && suits_cuda_map_kernels(x, {weight, bias, mean, variance}) && values_per_channel(x) > 1) {
    const auto [batch_mean, inverse_deviation] = statistics_cuda(x, mean, variance, *momentum, epsilon);
    return NormGelu::apply(x, weight, bias, batch_mean, inverse_deviation, epsilon, true);
  }
  const auto has_channels = [&](const at::Tensor& one) {
    return kernels_can_read_directly(one) && one.scalar_type() == at::kFloat && one.sizes().equals({x.size(1)}) &&
           one.is_contiguous();
  };
  const bool needs_gradient =
      at::GradMode::is_enabled() && (x.requires_grad() || weight.requires_grad() || bias.requires_grad());
  if (!suits_map_kernels(x) || !std::ranges::all_of(std::array{weight, bias, mean, variance}, has_channels) ||
      (momentum ? values_per_channel(x) == 1 : needs_gradient)) {
    return at::gelu(
        at::batch_norm(x, weight, bias, mean, variance, momentum.has_value(), momentum.value_or(0), epsilon, true));
  }
  if (!momentum) return activated(norm_call(x, mean, weight * (variance + epsilon).rsqrt(), bias), x);
  const auto [batch_mean, batch_variance] = statistics_of(x.detach());
  const auto count = static_cast<double>(values_per_channel(x));
  mean.lerp_(batch_mean, *momentum);
  variance.lerp_(batch_variance * (count / (count - 1)), *momentum);
  return NormGelu::apply(x, weight, bias, batch_mean, (batch_variance + epsilon).rsqrt(), epsilon, false);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def(
      "_norm_gelu(Tensor x, Tensor weight, Tensor bias, Tensor(a!) mean, Tensor(b!) variance, float? momentum, "
      "float epsilon) -> Tensor",
      &norm_gelu);
}

}  // namespace flashcaps::ops
