#include "train/muon.h"

#include <ATen/ATen.h>

#include "ops/conv2d/inference.h"

namespace flashcaps::train {
namespace {

constexpr double kMomentum = 0.85;
constexpr double kTiny = 1e-20;

// Polynomials of one symmetric matrix commute, so their products are symmetric too. Both are [count,rank,rank].
at::Tensor symmetric_products(const at::Tensor& left, const at::Tensor& right) {
  return left.size(0) == 1 ? ops::matrix_product(left[0], right[0], true).unsqueeze(0) : left.bmm(right);
}

// What brings a matrix's singular values near one, by Newton-Schulz iterations. Each multiplies it by a polynomial of
// its Gram matrix. They work on that alone, since it is a ninth of the size of a 3×3 convolution's weight.
at::Tensor orthogonalisers(at::Tensor grams) {
  constexpr int kIterations = 4;
  constexpr std::array kPolynomial{3.4445, -4.775, 2.0315};
  const at::Tensor bound = at::linalg_vector_norm(grams, 2, {1, 2}, true) + kTiny;  // No eigenvalue is larger.
  grams /= bound;
  at::Tensor products;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    const at::Tensor factors = symmetric_products(grams, grams).mul_(kPolynomial[2]).add_(grams, kPolynomial[1]);
    factors.diagonal(0, 1, 2).add_(kPolynomial[0]);
    products = iteration == 0 ? factors / bound.sqrt() : symmetric_products(factors, products);
    if (iteration + 1 < kIterations) grams = symmetric_products(symmetric_products(factors, grams), factors);
  }
  return products;
}

// A view with no more rows than columns.
at::Tensor as_wide_matrix(const at::Tensor& weight) {
  const at::Tensor matrix = weight.permute({0, 2, 3, 1}).flatten(1);
  return matrix.size(0) > matrix.size(1) ? matrix.t() : matrix;
}

// For weights whose matrices have as many rows.
void step_together(const std::vector<MuonWeight>& weights) {
  std::vector<at::Tensor> units;
  std::vector<at::Tensor> grams;
  for (const MuonWeight& weight : weights) {
    weight.momentum.lerp_(weight.gradient, 1 - kMomentum);
    const at::Tensor matrix = as_wide_matrix(weight.gradient.lerp(weight.momentum, kMomentum));
    const at::Tensor& unit = units.emplace_back(matrix / (matrix.norm() + kTiny));
    grams.push_back(ops::matrix_product(unit, unit.t(), true));
  }
  const at::Tensor factors = orthogonalisers(at::stack(grams));
  for (int64_t at = 0; const MuonWeight& weight : weights) {
    const at::Tensor direction = ops::matrix_product(factors[at], units[at]);
    ++at;
    const at::Tensor norm = weight.value.norm();
    as_wide_matrix(weight.value).addcmul_(direction, norm * weight.size, -1 / std::sqrt(direction.size(0)));
    // Batch norm hides the norm from the loss. Holding it takes the place of weight decay.
    weight.value.mul_(norm / (weight.value.norm() + kTiny));
  }
}

}  // namespace

double muon_rate(int64_t steps) { return std::min(30.0, 420 / std::sqrt(static_cast<double>(steps))); }

// The CPU is quickest with one matrix in its cache, and a GPU with few launches.
void muon_step(const std::vector<MuonWeight>& weights) {
  std::map<int64_t, std::vector<MuonWeight>> by_rank;
  for (const MuonWeight& weight : weights) {
    if (weight.value.is_cpu()) {
      step_together({weight});
    } else {
      by_rank[as_wide_matrix(weight.value).size(0)].push_back(weight);
    }
  }
  for (const auto& [rank, together] : by_rank) step_together(together);
}

}  // namespace flashcaps::train
