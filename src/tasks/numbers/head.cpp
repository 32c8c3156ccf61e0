#include "tasks/numbers/head.h"

#include <ATen/ATen.h>

#include "ops/conv2d/inference.h"
#include "ops/support.h"

namespace flashcaps::tasks {
namespace {

// These were chosen on the ages of faces, and on counts of pasted objects.
constexpr double kPartGain = 4;
constexpr double kRoutedGain = 0.3;

const nn::Parameter& per_column(const models::Blueprint& of, const char* name, double first, int64_t rows = 0) {
  return of.parameters.declare({.name = std::string("numbers.") + name,
                                .shape = rows > 0 ? std::vector{rows, of.outputs()} : std::vector{of.outputs()},
                                .lr_scale = 0,
                                .initial_mean = first});
}

at::Tensor signed_power(const at::Tensor& x, const at::Tensor& power) { return x.sign() * x.abs().pow(power); }

}  // namespace

PatchSum::PatchSum(nn::Parameters& parameters, int64_t channels, int64_t columns)
    : weight(
          parameters.declare({.name = "sum.weight", .shape = {columns, channels}, .lr_scale = 3, .weight_decay = 1})),
      bias(parameters.declare({.name = "sum.bias", .shape = {columns}, .lr_scale = 30, .initial_mean = -2})),
      offset(parameters.declare({.name = "sum.offset", .shape = {columns}, .lr_scale = 30, .initial_mean = -0.5})) {}

at::Tensor PatchSum::parts(const at::Tensor& patches, const models::Standardiser& standardiser) const {
  const at::Tensor raw = weight.value * standardiser.scale.value;
  return kPartGain *
         at::softplus(ops::linear(nn::widened(patches), raw, bias.value - (raw * standardiser.mean.value).sum(1)));
}

NumbersHead::NumbersHead(const models::Blueprint& blueprint)
    : DepthsHead(blueprint),
      sum(blueprint.parameters, channels, blueprint.outputs()),
      mean(per_column(blueprint, "mean", 0)),
      spread(per_column(blueprint, "spread", 1)),
      unit(per_column(blueprint, "unit", 1)),
      power(per_column(blueprint, "power", 1)),
      least(per_column(blueprint, "least", 0)),
      half_width(per_column(blueprint, "half_width", 0)),
      map_scale(per_column(blueprint, "map_scale", 1)),
      root_range(per_column(blueprint, "root_range", 0, 2)),
      mix(per_column(blueprint, "mix", 0, 3)) {
  for (const char* solved : {"linear.weight", "linear.bias"}) blueprint.parameters.scale_lr(solved, 0);
  shows_parts = false;
}

at::Tensor NumbersHead::to_root(const at::Tensor& values, const at::Tensor& unit, const at::Tensor& power) {
  return signed_power(values / unit, power);
}

at::Tensor NumbersHead::from_root(const at::Tensor& roots, const at::Tensor& unit, const at::Tensor& power) {
  return signed_power(roots, power.reciprocal()) * unit;
}

at::Tensor NumbersHead::learnt_terms(const PatchSum& of_sum, const models::PatchVotes& of_routing,
                                     const at::Tensor& features) const {
  const at::Tensor local = patches_of(features);
  return at::stack(
      {of_sum.parts(local, patches).mean(1) + of_sum.offset.value, kRoutedGain * of_routing(local, patches)}, 1);
}

at::Tensor NumbersHead::loss_of_terms(const at::Tensor& terms, const at::Tensor& targets) const {
  const at::Tensor wanted = ((targets - mean.value) / spread.value).unsqueeze(1).expand_as(terms);
  return (at::smooth_l1_loss(terms, wanted.nan_to_num(), at::Reduction::None, 0.3) * ~wanted.isnan())
      .sum({1, 2})
      .mean();
}

at::Tensor NumbersHead::mixed(const at::Tensor& linear, const at::Tensor& terms, const at::Tensor& shares) const {
  const at::Tensor roots = linear.maximum(root_range.value[0]).minimum(root_range.value[1]);
  const at::Tensor estimates =
      at::cat({terms * spread.value + mean.value, from_root(roots, unit.value, power.value).unsqueeze(1)}, 1);
  return (estimates * shares).sum(1).maximum(least.value);
}

at::Tensor NumbersHead::with_intervals(const at::Tensor& values) const {
  const at::Tensor roots = to_root(values, unit.value, power.value);
  return at::cat({values, from_root(roots - half_width.value, unit.value, power.value).maximum(least.value),
                  from_root(roots + half_width.value, unit.value, power.value)},
                 1);
}

models::Output NumbersHead::operator()(const at::Tensor& given, nn::Mode mode) const {
  const ops::NoAutocast in_fp32;
  if (mode == nn::Mode::kTrain) {
    const at::Tensor terms = learnt_terms(sum, votes, given);
    return {.scores = terms.select(1, 0) * spread.value + mean.value, .for_losses = {{"terms", terms}}};
  }
  const at::Tensor shown = nn::widened(given);
  const nn::PatchSquares squares = squares_of(shown);
  const at::Tensor features = squares.side > 1 ? pooled(shown, squares) : shown;
  const at::Tensor code = whole(whole_of(features));
  const at::Tensor values =
      mixed(ops::linear(code, linear_weight.value, linear_bias.value), learnt_terms(sum, votes, features), mix.value);
  const at::Tensor parts = sum.parts(patches_of(features), patches) / map_scale.value;
  return {.scores = values,
          .capsules = code.unsqueeze(1),
          .logits = with_intervals(values),
          .code = code,
          .maps = parts.transpose(1, 2).unflatten(2, {backbone.shape.size.height, backbone.shape.size.width})};
}

std::vector<models::LossTerm> NumbersHead::losses(const models::Output& output, const at::Tensor& targets,
                                                  double /*progress*/) const {
  if (output.for_losses.contains("terms")) return {{"error", loss_of_terms(output.for_losses.at("terms"), targets)}};
  return {{"error", ((output.scores - targets).abs() / spread.value).nan_to_num().mean()}};
}

}  // namespace flashcaps::tasks
