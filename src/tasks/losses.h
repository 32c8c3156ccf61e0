// Targets are [B], or for several labels an image zeros and ones [B,classes]. With -1 an image has none, and adds
// nothing to a loss.
#pragma once

#include <ATen/ATen.h>

#include "ops/losses.h"

namespace flashcaps::tasks {

// -> [B,classes], with a row of zeros for -1.
inline at::Tensor indicators(const at::Tensor& targets, int64_t classes) {
  return (targets.dim() == 2 ? targets > 0 : targets.unsqueeze(1) == at::arange(classes, targets.options()))
      .to(at::kFloat);
}

// -> [B]
inline at::Tensor is_labelled(const at::Tensor& targets) {
  return (targets.dim() == 1 ? targets : targets.select(1, 0)).ge(0);
}

// About where the margin loss leaves the lengths of the right capsule, and of the others.
inline constexpr double kRightLength = 0.85;
inline constexpr double kWrongLength = 0.05;

inline at::Tensor margin_loss(const at::Tensor& lengths, const at::Tensor& targets) {
  return (ops::margin_loss(lengths, indicators(targets, lengths.size(1)), 0.9, 0.1, 0.5) * is_labelled(targets)).mean();
}

// The margin rises from 0.2 to 0.9 over the first half of training.
inline at::Tensor spread_loss(const at::Tensor& scores, const at::Tensor& targets, double progress) {
  const double margin = std::lerp(0.2, 0.9, std::min(1.0, 2 * progress));
  return (ops::spread_loss(scores, indicators(targets, scores.size(1)), margin) * is_labelled(targets)).mean();
}

// It undoes the squash of a short capsule, whose gradient would otherwise vanish.
inline at::Tensor root_of(const at::Tensor& lengths) { return (lengths + 1e-9).sqrt(); }

}  // namespace flashcaps::tasks
