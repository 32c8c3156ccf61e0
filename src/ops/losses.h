// The losses of class capsules, for the networks and for `flashcaps.nn`. Scores and `present`, which is one at each of
// an image's labels, are [B,classes]. Each gives [B].
#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::ops {

at::Tensor margin_loss(const at::Tensor& lengths, const at::Tensor& present, double upper, double lower,
                       double absent_weight);
at::Tensor spread_loss(const at::Tensor& scores, const at::Tensor& present, double margin);

}  // namespace flashcaps::ops
