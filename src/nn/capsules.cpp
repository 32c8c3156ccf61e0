#include "nn/capsules.h"

#include <ATen/ATen.h>

#include "nn/routing_rule.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/support.h"

namespace flashcaps::nn {
namespace {

// With uniform couplings, a parent's length goes with √children / parents while its votes are random, and with
// children / parents once they agree. The first scales the weights and the second Adam's steps, so that parents
// neither stay near zero nor saturate, whatever the shapes. The constants are for MNIST's.
//
// A few children would so get votes long enough for the first iteration to decide everything, and the parents that
// lose would never learn. Their weights grow only with the root of the parents.
Parameter vote_weights(const std::string& name, const RoutingOptions& options) {
  const double children = static_cast<double>(options.children) / 1152;
  const double parents = static_cast<double>(options.parents) / 10;
  const double scale =
      (options.few_children ? std::sqrt(parents) : parents) / std::sqrt(static_cast<double>(options.out_dims) / 16);
  return {.name = name + ".weight",
          .shape = {options.children, options.parents, options.out_dims, options.in_dims},
          .initial_std = (options.few_children ? 0.03 : 0.05) * scale / std::sqrt(children),
          .rate = (options.few_children ? 0.1 : 2) * scale / children,
          .per_class = true};
}

}  // namespace

at::Tensor indicators(const at::Tensor& labels, int64_t classes) {
  return (labels.unsqueeze(1) == at::arange(classes, labels.options())).to(at::kFloat);
}

at::Tensor primary_capsules(const at::Tensor& features, int64_t dims) {
  return ops::squash(features.to(at::kFloat).permute({0, 2, 3, 1}).flatten(1).unflatten(1, {-1, dims}));
}

RoutedCapsules::RoutedCapsules(Parameters& parameters, const std::string& name, const RoutingOptions& options)
    : iterations_(options.iterations), rule_(options.rule), weight_(parameters.declare(vote_weights(name, options))) {}

at::Tensor RoutedCapsules::operator()(const at::Tensor& children) const {
  return route_by_rule(rule_, children, weight_.value, iterations_);
}

void RoutedCapsules::show(NamedTensors& shown, const at::Tensor& children, int64_t mapped,
                          const ImageSize& grid) const {
  if (rule_ != kDynamicRouting) return;
  const ops::NoAutocast no_autocast;
  const at::Tensor lengths = at::linalg_vector_norm(children.narrow(1, 0, mapped), 2, -1);
  show_couplings(shown, ops::dynamic_routing_twin(children, weight_.value, iterations_).couplings,
                 lengths.unflatten(1, {grid.height, grid.width, -1}));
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
  return last_(second_(first_(masked.flatten(1)).relu()).relu()).to(at::kFloat).sigmoid();
}

at::Tensor margin_loss(const at::Tensor& lengths, const at::Tensor& labels) {
  const at::Tensor present = indicators(labels, lengths.size(1));
  const at::Tensor missed = (0.9 - lengths).relu().square();
  const at::Tensor spurious = (lengths - 0.1).relu().square();
  return ((present * missed + 0.5 * (1 - present) * spurious).sum(1) * (labels >= 0)).mean();
}

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels, double smoothing) {
  const at::Tensor present = indicators(labels, logits.size(1));
  return -(logits.log_softmax(1) * present.lerp(present.mean(1, true), smoothing)).sum(1).mean();
}

// The root undoes the squash of a short capsule, whose gradient would otherwise vanish.
at::Tensor length_cross_entropy(const at::Tensor& lengths, const at::Tensor& labels, double smoothing) {
  const double wanted_gap = std::log1p(static_cast<double>(lengths.size(1)) * (1 - smoothing) / smoothing);
  const double root_gap = std::sqrt(0.85) - std::sqrt(0.05);
  return cross_entropy((lengths + 1e-9).sqrt() * (wanted_gap / root_gap), labels, smoothing);
}

}  // namespace flashcaps::nn
