#include "nn/capsules.h"

#include <ATen/ATen.h>

#include "ops/dynamic_routing/dynamic_routing.h"

namespace flashcaps::nn {

at::Tensor primary_capsules(const at::Tensor& features, int64_t dims) {
  return ops::squash(widened(features).permute({0, 2, 3, 1}).flatten(1).unflatten(1, {-1, dims}));
}

void show_couplings(NamedTensors& shown, const at::Tensor& couplings, const at::Tensor& strengths) {
  const at::Tensor mapped = couplings.narrow(2, 0, strengths[0].numel()).unflatten(2, strengths.sizes().slice(1));
  shown["couplings"] = couplings;
  shown["coupling_map"] = (mapped * strengths.unsqueeze(1)).mean(4);
}

}  // namespace flashcaps::nn
