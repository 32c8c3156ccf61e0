#include "tasks/anomalies/head.h"

#include <ATen/ATen.h>

#include "nn/layers.h"
#include "ops/conv2d/inference.h"
#include "ops/support.h"

namespace flashcaps::tasks {
namespace {

// These were chosen on magnetic tiles, where a larger bank gains nothing.
constexpr int64_t kBankPatches = 6144;
constexpr double kFaultSharpness = 2;  // For each spread of a distance.

const nn::Parameter& fitted(const models::Blueprint& of, const char* name, at::IntArrayRef shape = 1) {
  return of.parameters.declare(
      {.name = std::string("anomalies.") + name, .shape = shape.vec(), .lr_scale = 0, .initial_mean = 1});
}

}  // namespace

UnitPatches::UnitPatches(std::unique_ptr<Backbone> inner) : PatchBackbone(std::move(inner)) {
  shape.channels = shape.channels / depths * std::min<int64_t>(depths, 2);
}

at::Tensor UnitPatches::operator()(const at::Tensor& images, nn::Mode /*mode*/) const {
  return nn::unit_vectors(patches_of(images).slice(3, -shape.channels)).permute({0, 3, 1, 2});
}

AnomaliesHead::AnomaliesHead(const models::Blueprint& blueprint)
    : Head(blueprint),
      bank(fitted(blueprint, "bank", {kBankPatches, blueprint.backbone.shape.channels})),
      usual(fitted(blueprint, "usual")),
      spread(fitted(blueprint, "spread")),
      limit(fitted(blueprint, "limit")),
      sharpness_(blueprint.options.routed ? kFaultSharpness : 0) {
  score_kind = task.kind.score_kind;
  takes_half = true;
  has_unchanging_step = false;
}

// In pieces whose products stay in the caches.
at::Tensor AnomaliesHead::distances_to(const at::Tensor& good_patches, const at::Tensor& features) {
  constexpr int64_t kPiece = 768;
  const at::Tensor patches = features.permute({0, 2, 3, 1}).contiguous();
  at::Tensor nearest;
  for (const at::Tensor& piece : good_patches.split(kPiece)) {
    const at::Tensor cosines = ops::linear(patches, piece).amax(3);
    nearest = nearest.defined() ? nearest.maximum(cosines) : cosines;
  }
  return nearest.neg().add(1).relu();
}

at::Tensor AnomaliesHead::routed(const at::Tensor& distances) const {
  const at::Tensor votes = distances.flatten(1);
  return ((sharpness_ * votes / spread.value).softmax(1) * votes).sum(1, true);
}

models::Output AnomaliesHead::operator()(const at::Tensor& features, nn::Mode /*mode*/) const {
  const ops::NoAutocast in_fp32;
  const at::Tensor patches = nn::widened(features);
  const at::Tensor distances = distances_to(bank.value, patches);
  const at::Tensor score = routed(distances) / limit.value;
  // A patch at the limit is halfway up the scale.
  const at::Tensor maps = (distances - usual.value) / (2 * (limit.value - usual.value).maximum(spread.value));
  return {.scores = score, .capsules = patches.mean({2, 3}).unsqueeze(1), .logits = score, .maps = maps.unsqueeze(1)};
}

std::vector<models::LossTerm> AnomaliesHead::losses(const models::Output& output, const at::Tensor& /*targets*/,
                                                    double /*progress*/) const {
  return {{"anomaly_score", output.scores.mean()}};
}

}  // namespace flashcaps::tasks
