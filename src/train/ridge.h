#pragma once

#include <ATen/core/Tensor.h>

#include "ops/transformer/transformer.h"

namespace flashcaps::train {

// Least squares from x [N,dims] to y [N,outputs], with a free bias, once for each penalty on the weights. A row counts
// as much as `weights` [N] say.
std::vector<ops::Affine> fit_ridge(const at::Tensor& x, const at::Tensor& y, const at::Tensor& weights,
                                   at::ArrayRef<double> penalties);

}  // namespace flashcaps::train
