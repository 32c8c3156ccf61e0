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

at::Tensor Calibration::second_opinion(const at::Tensor& directions) const {
  if (!discriminant.defined()) return at::zeros_like(at::linear(directions, class_means));
  return at::linear(directions, discriminant.slice(1, 0, -1), discriminant.select(1, -1));
}

at::Tensor Calibration::logits(const at::Tensor& own_logits, const at::Tensor& second_opinion) const {
  constexpr double kLeastLead = 1e-3;
  const at::Tensor mixed = output_weight * own_logits + second_opinion;
  return at::where(own_logits == own_logits.amax(1, true), mixed.amax(1, true) + kLeastLead, mixed);
}

std::optional<Calibration> Calibration::take_from(io::TensorFile& file, at::Device device) {
  const auto take = [&](const char* name) {
    const auto found = file.tensors.extract(name);
    return found.empty() ? at::Tensor() : found.mapped().to(device, at::kFloat, false, true);
  };
  if (!file.tensors.contains(kClassMeans)) return std::nullopt;
  const Json fields = Json::parse(file.metadata["calibration"]);
  Calibration calibration{fields.at("output_weight"), take(kDiscriminant), take(kClassMeans),
                          fields.at("farthest"),      take(kPlatt),        take(kThresholds)};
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
  file.metadata["calibration"] = to_text({{"output_weight", output_weight}, {"farthest", farthest}});
}

}  // namespace flashcaps::store
