#include "models/heads/depths.h"

#include <ATen/ATen.h>

#include "ops/conv2d/inference.h"
#include "ops/patch_routing.h"
#include "ops/support.h"

namespace flashcaps::models {
namespace {

// These were chosen on held-out images of waste, MRI slices and solar cells. The couplings follow the votes gently: at
// full sharpness one patch decides, which costs two points.
constexpr double kCouplingSharpness = 0.3;
constexpr double kVoteLrScale = 6;
constexpr double kVoteDecay = 3;

// The standardisation is folded into the weights, which are far fewer than the patches.
at::Tensor weights_on_raw_patches(const PatchVotes& votes, const Standardiser& standardiser) {
  return votes.weight.value * standardiser.scale.value;
}

}  // namespace

Standardiser::Standardiser(nn::Parameters& parameters, const std::string& name, int64_t channels)
    : mean(parameters.declare({.name = name + ".mean", .shape = {channels}, .lr_scale = 0})),
      scale(parameters.declare({.name = name + ".scale", .shape = {channels}, .lr_scale = 0, .initial_mean = 1})) {}

// A channel that hardly varies in training may still do so in a new image.
void Standardiser::fit(const at::Tensor& means, const at::Tensor& variances, const at::Tensor& emphasis) const {
  constexpr double kLeastShareOfUsual = 0.01;
  const at::Tensor usual = at::maximum(variances.median(), kLeastShareOfUsual * variances.mean());
  mean.value.copy_(means);
  scale.value.copy_(emphasis * (variances + kLeastShareOfUsual * usual + 1e-8).rsqrt());
}

PatchVotes::PatchVotes(nn::Parameters& parameters, int64_t channels, int64_t classes)
    : weight(parameters.declare({.name = "routing.votes",
                                 .shape = {classes, channels},
                                 .lr_scale = kVoteLrScale,
                                 .per_class = true,
                                 .weight_decay = kVoteDecay})),
      bias(parameters.declare(
          {.name = "routing.bias", .shape = {classes}, .lr_scale = kVoteLrScale, .per_class = true})) {}

// The couplings sum to one, so the mean's vote can be taken off afterwards.
at::Tensor PatchVotes::operator()(const at::Tensor& patches, const Standardiser& standardiser) const {
  const at::Tensor raw = weights_on_raw_patches(*this, standardiser);
  return ops::patch_routing(patches, kCouplingSharpness * raw).sum(2) / kCouplingSharpness +
         (bias.value - (raw * standardiser.mean.value).sum(1));
}

DepthsHead::DepthsHead(const Blueprint& blueprint)
    : LogitHead(blueprint),
      backbone(blueprint.backbone),
      channels(backbone.shape.channels - backbone.global_channels),
      patches(blueprint.parameters, "patches", channels),
      whole(blueprint.parameters, "whole", channels + backbone.shape.channels),
      linear_weight(blueprint.parameters.declare({.name = "linear.weight",
                                                  .shape = {blueprint.outputs(), whole.mean.shape[0]},
                                                  .lr_scale = 0.1,
                                                  .per_class = true})),
      linear_bias(
          blueprint.parameters.declare({.name = "linear.bias", .shape = {blueprint.outputs()}, .per_class = true})),
      votes(blueprint.parameters, channels, blueprint.outputs()),
      routed_share(
          blueprint.parameters.declare({.name = "routing.share", .shape = {1}, .lr_scale = 0, .initial_mean = 1})) {
  has_global_code = takes_half = shows_parts = true;
  const int64_t positions = backbone.shape.size.height * backbone.shape.size.width;
  floats_per_image = static_cast<double>(backbone.shape.count() + 4 * blueprint.outputs() * positions);
}

at::Tensor DepthsHead::patches_of(const at::Tensor& features) const {
  return features.permute({0, 2, 3, 1}).flatten(1, 2).slice(2, 0, channels);
}

at::Tensor DepthsHead::whole_of(const at::Tensor& features) const {
  const at::Tensor local = patches_of(features);
  const at::Tensor mean = local.mean(1, true);
  const at::Tensor spread = ((local - mean).square().mean(1) + 1e-12).sqrt();
  return at::cat({mean.squeeze(1), spread, features.select(3, 0).select(2, 0).slice(1, channels)}, 1);
}

at::Tensor DepthsHead::emphasis() const {
  const at::Tensor by_depth = at::arange(1, backbone.depths + 1, at::kFloat);
  const at::Tensor by_channel = (by_depth / by_depth.mean()).sqrt().repeat_interleave(channels / backbone.depths);
  return by_channel.repeat(whole.mean.shape[0] / channels);
}

Output DepthsHead::operator()(const at::Tensor& given, nn::Mode mode) const {
  const ops::NoAutocast in_fp32;
  // Beside a linear term that was solved for, the routed one learns to do without it, and so makes other mistakes.
  if (mode == nn::Mode::kTrain && linear_weight.lr_scale == 0) {
    const at::Tensor routed = votes(patches_of(given), patches);
    return {.scores = task.scores_of(routed), .logits = routed};
  }
  const at::Tensor shown = nn::widened(given);
  const nn::PatchSquares squares = squares_of(shown);
  const at::Tensor features = squares.side > 1 ? pooled(shown, squares) : shown;
  const at::Tensor routed = votes(patches_of(features), patches);
  const at::Tensor code = whole(whole_of(features));
  const at::Tensor logits = ops::linear(code, linear_weight.value, linear_bias.value) + routed_share.value * routed;
  Output output{.scores = task.scores_of(logits), .capsules = code.unsqueeze(1), .logits = logits, .code = code};
  if (mode == nn::Mode::kInspect) output.intermediates["parts"] = parts_of(shown, squares);
  return output;
}

nn::PatchSquares DepthsHead::squares_of(const at::Tensor& shown) const {
  const bool is_of_patches =
      shown.sym_size(2) == backbone.patch_grid.height && shown.sym_size(3) == backbone.patch_grid.width;
  return {is_of_patches ? backbone.patches_per_position : 1};
}

at::Tensor DepthsHead::pooled(const at::Tensor& shown, const nn::PatchSquares& squares) const {
  std::vector<at::Tensor> depths = shown.split(channels / backbone.depths, 1);
  for (at::Tensor& depth : depths) depth = squares.pool(depth).permute({0, 2, 3, 1});
  return at::cat(depths, 3).permute({0, 3, 1, 2});
}

// A position's vote is a weighted sum of its patches' votes, so each patch has its own exact part.
at::Tensor DepthsHead::parts_of(const at::Tensor& shown, const nn::PatchSquares& squares) const {
  const int64_t width = channels / backbone.depths;
  const at::Tensor raw = weights_on_raw_patches(votes, patches);
  at::Tensor own_votes;
  for (int64_t first = 0; first < channels; first += width) {
    const at::Tensor depth = shown.narrow(1, first, width), weight = raw.narrow(1, first, width);
    const at::Tensor bias = -(weight * patches.mean.value.narrow(0, first, width)).sum(1);
    at::Tensor of_depth = ops::linear(depth.permute({0, 2, 3, 1}), weight, bias).permute({0, 3, 1, 2});
    if (squares.side > 1) of_depth = of_depth * squares.shares(depth);
    own_votes = own_votes.defined() ? own_votes + of_depth : of_depth;
  }
  const at::Tensor of_positions = squares.sums(own_votes);
  const at::Tensor couplings = (kCouplingSharpness * of_positions).flatten(2).softmax(2).view_as(of_positions);
  return routed_share.value * squares.spread(couplings, shown) * own_votes;
}

std::unique_ptr<Head> depths_head(const Blueprint& blueprint) { return std::make_unique<DepthsHead>(blueprint); }

}  // namespace flashcaps::models
