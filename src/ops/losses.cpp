#include "ops/losses.h"

#include <ATen/ATen.h>
#include <torch/library.h>

namespace flashcaps::ops {

at::Tensor margin_loss(const at::Tensor& lengths, const at::Tensor& present, double upper, double lower,
                       double absent_weight) {
  const at::Tensor missed = (upper - lengths).relu().square();
  const at::Tensor spurious = (lengths - lower).relu().square();
  return (present * missed + absent_weight * (1 - present) * spurious).sum(1);
}

at::Tensor spread_loss(const at::Tensor& scores, const at::Tensor& present, double margin) {
  const at::Tensor shortfall = (margin - (scores * present).sum(1, true) + scores).relu();
  return (shortfall.square() * (1 - present)).sum(1);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("_margin_loss", &margin_loss);
  library.def("_spread_loss", &spread_loss);
}

}  // namespace flashcaps::ops
