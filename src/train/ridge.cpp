#include "train/ridge.h"

#include <ATen/ATen.h>

#include "base/host.h"
#include "ops/conv2d/inference.h"

namespace flashcaps::train {

// It solves through the Gram matrix of the rows or of the columns, whichever is smaller.
std::vector<ops::Affine> fit_ridge(const at::Tensor& x, const at::Tensor& y, const at::Tensor& weights,
                                   at::ArrayRef<double> penalties) {
  const at::Tensor shares = weights / weights.sum();
  const at::Tensor x_mean = shares.matmul(x), y_mean = shares.matmul(y);
  const at::Tensor roots = weights.sqrt().unsqueeze(1);
  const at::Tensor inputs = (x - x_mean).mul_(roots), targets = (y - y_mean).mul_(roots);
  const bool by_rows = x.size(0) < x.size(1);
  const at::Tensor gram =
      by_rows ? ops::matrix_product(inputs, inputs.t(), true) : ops::matrix_product(inputs.t(), inputs, true);
  const at::Tensor right = by_rows ? targets : inputs.t().mm(targets);
  // The products were rounded in fp32, which may leave an eigenvalue just below zero.
  const double rounding = 1e-5 * gram.norm().item<double>();
  std::vector<ops::Affine> fits;
  for (const double penalty : penalties) {
    check_interrupt();
    const at::Tensor damped = gram.clone();
    damped.diagonal().add_(penalty + rounding);
    const at::Tensor solved = at::cholesky_solve(right, at::linalg_cholesky(damped)).t();
    const at::Tensor weight = by_rows ? ops::matrix_product(solved, inputs) : solved;
    fits.push_back({weight, y_mean - weight.mv(x_mean)});
  }
  return fits;
}

}  // namespace flashcaps::train
