#include "store/calibration.h"

#include <ATen/ATen.h>

namespace flashcaps::store {
namespace {

constexpr const char* kClassMeans = "calibration.class_means";

}  // namespace

// The root undoes the squash of a short capsule.
at::Tensor Calibration::logits_of(const models::Output& output) {
  return output.logits.defined() ? output.logits : (output.scores + 1e-9).sqrt();
}

at::Tensor Calibration::likeness(const at::Tensor& summaries) const {
  return at::linear(nn::unit_vectors(summaries), class_means);
}

at::Tensor Calibration::logits(const at::Tensor& own_logits, const at::Tensor& likeness) const {
  constexpr double kLeastLead = 1e-3;
  const at::Tensor mixed = output_weight * own_logits + likeness_weight * likeness;
  return at::where(own_logits == own_logits.amax(1, true), mixed.amax(1, true) + kLeastLead, mixed);
}

std::optional<Calibration> Calibration::take_from(io::TensorFile& file, at::Device device) {
  const auto means = file.tensors.extract(kClassMeans);
  if (means.empty()) return std::nullopt;
  const Json fields = Json::parse(file.metadata["calibration"]);
  Calibration calibration{fields.at("output_weight"), fields.at("likeness_weight"),
                          means.mapped().to(device, at::kFloat, false, true), fields.at("farthest")};
  if (!(calibration.output_weight > 0) || calibration.class_means.dim() != 2)
    throw Error("its calibration is impossible");
  return calibration;
}

void Calibration::add_to(io::TensorFile& file) const {
  file.tensors[kClassMeans] = class_means;
  file.metadata["calibration"] =
      to_text({{"output_weight", output_weight}, {"likeness_weight", likeness_weight}, {"farthest", farthest}});
}

}  // namespace flashcaps::store
