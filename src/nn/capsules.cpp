#include "nn/capsules.h"

#include <ATen/ATen.h>

#include "ops/dynamic_routing/dynamic_routing.h"

namespace flashcaps::nn {

at::Tensor indicators(const at::Tensor& labels, int64_t classes) {
  if (labels.dim() == 2) return labels.clamp_min(0).to(at::kFloat);
  return (labels.unsqueeze(1) == at::arange(classes, labels.options())).to(at::kFloat);
}

at::Tensor primary_capsules(const at::Tensor& features, int64_t dims) {
  return ops::squash(widened(features).permute({0, 2, 3, 1}).flatten(1).unflatten(1, {-1, dims}));
}

void show_couplings(NamedTensors& shown, const at::Tensor& couplings, const at::Tensor& strengths) {
  const at::Tensor mapped = couplings.narrow(2, 0, strengths[0].numel()).unflatten(2, strengths.sizes().slice(1));
  shown["couplings"] = couplings;
  shown["coupling_map"] = (mapped * strengths.unsqueeze(1)).mean(4);
}

Decoder::Decoder(Parameters& parameters, const std::string& name, int64_t classes, int64_t dims, int64_t pixels)
    : first_(parameters, name + ".0", classes * dims, 512, {.per_class = true}),
      second_(parameters, name + ".1", 512, 1024),
      last_(parameters, name + ".2", 1024, pixels) {}

at::Tensor Decoder::operator()(const at::Tensor& capsules, const at::Tensor& chosen) const {
  const at::Tensor masked = capsules * indicators(chosen, capsules.size(1)).unsqueeze(-1);
  return widened(last_(second_(first_(masked.flatten(1)).relu()).relu())).sigmoid();
}

at::Tensor margin_loss(const at::Tensor& lengths, const at::Tensor& labels) {
  const at::Tensor present = indicators(labels, lengths.size(1));
  const at::Tensor missed = (0.9 - lengths).relu().square();
  const at::Tensor spurious = (lengths - 0.1).relu().square();
  return ((present * missed + 0.5 * (1 - present) * spurious).sum(1) * is_labelled(labels)).mean();
}

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels, double smoothing) {
  const at::Tensor present = indicators(labels, logits.size(1)).type_as(logits);
  if (labels.dim() == 2)
    return (at::binary_cross_entropy_with_logits(logits, present, {}, {}, at::Reduction::None).sum(1) *
            is_labelled(labels))
        .mean();
  return -(logits.log_softmax(1) * present.lerp(present.mean(1, true), smoothing)).sum(1).mean();
}

// The root undoes the squash of a short capsule, whose gradient would otherwise vanish.
at::Tensor length_cross_entropy(const at::Tensor& lengths, const at::Tensor& labels, double smoothing) {
  const double wanted_gap = std::log1p(static_cast<double>(lengths.size(1)) * (1 - smoothing) / smoothing);
  const double root_gap = std::sqrt(0.85) - std::sqrt(0.05);
  // Each class stands alone there, and is as likely as not halfway between those lengths.
  constexpr double kSteepness = 8;
  if (labels.dim() == 2)
    return cross_entropy(kSteepness * ((lengths + 1e-9).sqrt() - std::sqrt(0.05) - root_gap / 2), labels, 0);
  return cross_entropy((lengths + 1e-9).sqrt() * (wanted_gap / root_gap), labels, smoothing);
}

}  // namespace flashcaps::nn
