#include "store/calibration.h"

#include <ATen/ATen.h>

namespace flashcaps::store {
namespace {

constexpr const char* kClassMeans = "calibration.class_means";
constexpr const char* kDiscriminant = "calibration.discriminant";
constexpr const char* kPlatt = "calibration.platt";
constexpr const char* kThresholds = "calibration.thresholds";

}  // namespace

// The root undoes the squash of a short capsule.
at::Tensor Calibration::logits_of(const models::Output& output) {
  return output.logits.defined() ? output.logits : (output.scores + 1e-9).sqrt();
}

at::Tensor Calibration::distance(const at::Tensor& directions) const {
  return at::linear(directions, class_means).amax(1).neg().add(1);
}

std::pair<at::Tensor, at::Tensor> Calibration::contrast_and_roughness(const at::Tensor& images) {
  const auto mean_square = [](const at::Tensor& values) { return values.square().mean(at::IntArrayRef{1, 2, 3}); };
  const auto steps = [&](int64_t axis) { return mean_square(images.slice(axis, 1) - images.slice(axis, 0, -1)); };
  const at::Tensor variance = mean_square(images - images.mean({2, 3}, true));
  return {variance.sqrt(), (steps(2) + steps(3)) / (4 * variance + 1e-8)};
}

at::Tensor Calibration::is_unknown(const at::Tensor& directions, const at::Tensor& images) const {
  const auto [contrast, roughness] = contrast_and_roughness(images);
  return (distance(directions) > farthest).logical_or(contrast < least_contrast).logical_or(roughness > most_roughness);
}

at::Tensor Calibration::discriminant_logits(const at::Tensor& directions) const {
  if (!discriminant.defined()) return at::zeros_like(at::linear(directions, class_means));
  return at::linear(directions, discriminant.slice(1, 0, -1), discriminant.select(1, -1));
}

at::Tensor Calibration::logits(const at::Tensor& own_logits, const at::Tensor& discriminant_logits) const {
  // The class with the best score keeps the greatest probability, by at least this margin in the logits.
  constexpr double kLeastMargin = 1e-3;
  const at::Tensor mixed = output_weight * own_logits + discriminant_logits;
  return at::where(own_logits == own_logits.amax(1, true), mixed.amax(1, true) + kLeastMargin, mixed);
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
                          .thresholds = take(kThresholds)};
  calibration.least_contrast = fields.value("least_contrast", calibration.least_contrast);
  calibration.most_roughness = fields.value("most_roughness", calibration.most_roughness);
  return calibration;
}

void Calibration::require_fit(int64_t classes, bool several_labels) const {
  const auto fits = [](const at::Tensor& tensor, bool is_needed, at::IntArrayRef shape) {
    return tensor.defined() ? tensor.sizes() == shape : !is_needed;
  };
  const int64_t dims = class_means.dim() == 2 ? class_means.size(1) : 0;
  if (!(output_weight > 0) || !fits(class_means, true, {classes, dims}) ||
      !fits(discriminant, false, {classes, dims + 1}) || !fits(platt, several_labels, {2, classes}) ||
      !fits(thresholds, several_labels, {classes})) {
    throw Error("its calibration is impossible");
  }
}

void Calibration::add_to(io::TensorFile& file) const {
  for (const auto& [name, tensor] : {std::pair{kClassMeans, class_means},
                                     {kDiscriminant, discriminant},
                                     {kPlatt, platt},
                                     {kThresholds, thresholds}}) {
    if (tensor.defined()) file.tensors[name] = tensor;
  }
  file.metadata["calibration"] = to_text({{"output_weight", output_weight},
                                          {"farthest", farthest},
                                          {"least_contrast", least_contrast},
                                          {"most_roughness", most_roughness}});
}

}  // namespace flashcaps::store
