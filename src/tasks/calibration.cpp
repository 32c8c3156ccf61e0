#include "tasks/calibration.h"

#include "nn/layers.h"
#include "tasks/losses.h"

namespace flashcaps::tasks {
namespace {

constexpr const char* kClassMeans = "calibration.class_means";
constexpr const char* kDiscriminant = "calibration.discriminant";
constexpr const char* kHeldOut = "calibration.held_out";
constexpr const char* kPlatt = "calibration.platt";
constexpr const char* kThresholds = "calibration.thresholds";

at::Tensor distance_to_nearest(const at::Tensor& class_means, const at::Tensor& directions) {
  return at::linear(directions, class_means).amax(1).neg().add(1);
}

// New images should pass at least 95 times in 100, whatever the sampling error of the held-out ones. Where those are
// too few to show their own tail, the log-odds of a distance are taken to be normal.
double distance_limit(const at::Tensor& distances) {
  constexpr int64_t kEnoughForTail = 200;
  constexpr double kPassing = 0.975;
  constexpr double kDeviations = 2.2;
  constexpr double kLeastSpread = 0.65;  // Images that are much alike still have a long tail.
  if (distances.size(0) >= kEnoughForTail) return distances.quantile(kPassing).item<double>();
  const auto [spread, mean] = at::std_mean(distances.clamp(1e-6, 0.9).logit(), distances.size(0) > 1);
  return (mean + kDeviations * spread.clamp_min(kLeastSpread)).sigmoid().item<double>();
}

at::Tensor class_means_of(const at::Tensor& directions, const at::Tensor& present) {
  return nn::unit_vectors(present.t().mm(directions));
}

// An image is always near a mean that it is part of, so a cross-validated one is measured against the other folds'.
at::Tensor held_out_distances(const at::Tensor& class_means, const Examples& held_out) {
  const at::Tensor distances = distance_to_nearest(class_means, held_out.directions);
  const at::Tensor present = indicators(held_out.targets, class_means.size(0));
  for (int64_t fold = 0; held_out.folds.defined() && fold <= held_out.folds.max().item<int64_t>(); ++fold) {
    const at::Tensor is_own = held_out.folds == fold;
    const at::Tensor of_others = class_means_of(held_out.directions, present * ~is_own.unsqueeze(1));
    distances.copy_(distance_to_nearest(of_others, held_out.directions).where(is_own, distances));
  }
  return distances;
}

// The upper quartile of the peaks in the maps of the images' own classes.
double map_scale_of(const Examples& learnt, const at::Tensor& present) {
  if (!learnt.peaks.defined() || present.sum().item<double>() == 0) return 0;
  return std::max(1e-6, learnt.peaks.masked_select(present > 0).quantile(0.75).item<double>());
}

}  // namespace

at::Tensor texture_of(const at::Tensor& images) {
  const auto mean_square = [](const at::Tensor& values) { return values.square().mean(at::IntArrayRef{1, 2, 3}); };
  const auto steps = [&](int64_t axis) { return mean_square(images.slice(axis, 1) - images.slice(axis, 0, -1)); };
  const at::Tensor variance = mean_square(images - images.mean({2, 3}, true));
  const at::Tensor roughness = images.sym_size(2) == 1 ? 2 * steps(3) : steps(2) + steps(3);
  return at::stack({variance.sqrt(), roughness / ops::above_zero(4 * variance, 1e-8)}, 1);
}

Calibration Calibration::of(const Examples& learnt, const Examples& held_out, int64_t classes) {
  // The limits of texture lie far beyond any image that the run had, so that they catch only what is plainly no such
  // image.
  constexpr double kLeeway = 4;
  constexpr double kMostAddedRoughness = 0.3;
  const at::Tensor present = indicators(learnt.targets, classes);
  const at::Tensor means = class_means_of(learnt.directions, present);
  const at::Tensor textures = at::cat({learnt.texture, held_out.texture});
  const auto roughest = textures.select(1, 1).max().item<double>();
  return {.class_means = means,
          .farthest = distance_limit(held_out_distances(means, held_out)),
          .least_contrast = textures.select(1, 0).min().item<double>() / kLeeway,
          .most_roughness = std::min(kLeeway * roughest, roughest + kMostAddedRoughness),
          .map_scale = map_scale_of(learnt, present)};
}

at::Tensor Calibration::is_unknown(const Examples& examples) const {
  return (distance_to_nearest(class_means, examples.directions) > farthest)
      .logical_or(examples.texture.select(1, 0) < least_contrast)
      .logical_or(examples.texture.select(1, 1) > most_roughness);
}

std::optional<Calibration> Calibration::take_from(io::TensorFile& file, at::Device device) {
  const auto take = [&](const char* name) {
    const auto found = file.tensors.extract(name);
    return found.empty() ? at::Tensor() : found.mapped().to(device, at::kFloat, false, true);
  };
  if (!file.tensors.contains(kClassMeans)) return std::nullopt;
  const Json fields = Json::parse(file.metadata["calibration"]);
  Calibration calibration{.output_weight = fields.at("output_weight"),
                          .discriminant = take(kDiscriminant),
                          .class_means = take(kClassMeans),
                          .farthest = fields.at("farthest"),
                          .platt = take(kPlatt),
                          .thresholds = take(kThresholds),
                          .held_out = take(kHeldOut)};
  calibration.least_contrast = fields.value("least_contrast", calibration.least_contrast);
  calibration.most_roughness = fields.value("most_roughness", calibration.most_roughness);
  calibration.map_scale = fields.value("map_scale", 0.0);
  return calibration;
}

void Calibration::require_fit(int64_t classes, bool several_labels) const {
  const auto fits = [](const at::Tensor& tensor, bool is_needed, at::IntArrayRef shape) {
    return tensor.defined() ? tensor.sizes() == shape : !is_needed;
  };
  const int64_t dims = class_means.dim() == 2 ? class_means.size(1) : 0;
  if (!(output_weight > 0) || !fits(class_means, true, {classes, dims}) ||
      !fits(discriminant, false, {classes, dims + 1}) || !fits(platt, several_labels, {2, classes}) ||
      !fits(thresholds, several_labels, {classes}) ||
      !fits(held_out, false, {2, held_out.defined() ? held_out.numel() / 2 / classes : 0, classes})) {
    throw Error("its calibration is impossible");
  }
}

void Calibration::add_to(io::TensorFile& file) const {
  for (const auto& [name, tensor] : {std::pair{kClassMeans, class_means},
                                     {kDiscriminant, discriminant},
                                     {kPlatt, platt},
                                     {kThresholds, thresholds},
                                     {kHeldOut, held_out}}) {
    if (tensor.defined()) file.tensors[name] = tensor;
  }
  file.metadata["calibration"] = to_text({{"output_weight", output_weight},
                                          {"farthest", farthest},
                                          {"least_contrast", least_contrast},
                                          {"most_roughness", most_roughness},
                                          {"map_scale", map_scale}});
}

}  // namespace flashcaps::tasks
