#include "train/muon.h"

#include <ATen/ATen.h>

#include "ops/conv2d/inference.h"

namespace flashcaps::train {
namespace {

constexpr double kMomentum = 0.85;
constexpr double kTiny = 1e-20;

// Polynomials of one symmetric matrix commute, so their products are symmetric too.
at::Tensor symmetric_product(const at::Tensor& left, const at::Tensor& right) {
  return ops::matrix_product(left, right, true);
}

// Brings the singular values of `matrix` near one, by Newton-Schulz iterations. Each multiplies it by a polynomial of
// its Gram matrix. They work on that alone, since it is a ninth of the size of a 3×3 convolution's weight.
at::Tensor orthogonalised(const at::Tensor& matrix) {
  constexpr int kIterations = 4;
  constexpr std::array kPolynomial{3.4445, -4.775, 2.0315};
  if (matrix.size(0) > matrix.size(1)) return orthogonalised(matrix.t()).t();
  const at::Tensor unit = matrix / (matrix.norm() + kTiny);
  at::Tensor gram = symmetric_product(unit, unit.t());
  const at::Tensor bound = gram.norm() + kTiny;  // No eigenvalue is larger.
  gram /= bound;
  at::Tensor product;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    const at::Tensor factor = symmetric_product(gram, gram).mul_(kPolynomial[2]).add_(gram, kPolynomial[1]);
    factor.diagonal().add_(kPolynomial[0]);
    product = iteration == 0 ? factor / bound.sqrt() : symmetric_product(factor, product);
    if (iteration + 1 < kIterations) gram = symmetric_product(symmetric_product(factor, gram), factor);
  }
  return ops::matrix_product(product, unit);
}

}  // namespace

double muon_rate(int64_t steps) { return std::min(30.0, 420 / std::sqrt(static_cast<double>(steps))); }

void muon_step(const at::Tensor& weight, const at::Tensor& gradient, const at::Tensor& momentum, double size) {
  const auto as_matrix = [](const at::Tensor& tensor) { return tensor.permute({0, 2, 3, 1}).flatten(1); };
  momentum.lerp_(gradient, 1 - kMomentum);
  const at::Tensor direction = orthogonalised(as_matrix(gradient.lerp(momentum, kMomentum)));
  const auto rank = static_cast<double>(std::min(direction.size(0), direction.size(1)));
  const at::Tensor norm = weight.norm();
  as_matrix(weight).addcmul_(direction, norm, -size / std::sqrt(rank));
  // Batch norm hides the norm from the loss. Holding it takes the place of weight decay.
  weight.mul_(norm / (weight.norm() + kTiny));
}

}  // namespace flashcaps::train
