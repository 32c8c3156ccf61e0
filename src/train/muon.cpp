#include "train/muon.h"

#include <ATen/ATen.h>

#include "ops/conv2d/inference.h"

namespace flashcaps::train {
namespace {

constexpr double kMomentum = 0.85;
constexpr double kTiny = 1e-20;
// A Newton-Schulz iteration multiplies a matrix by this polynomial of its Gram matrix. A few bring its singular values
// near one.
constexpr std::array kPolynomial{3.4445, -4.775, 2.0315};
constexpr int kIterations = 4;

// LibTorch takes a whole tensor's norm on one thread.
at::Tensor norm_by_rows(const at::Tensor& matrix) { return at::linalg_vector_norm(matrix, 2, 1).norm(); }

// Polynomials of one symmetric matrix commute, so their products are symmetric too.
at::Tensor symmetric_product(const at::Tensor& left, const at::Tensor& right) {
  return ops::matrix_product(left, right, true);
}

// The iterations work on the Gram matrix alone, since it is a ninth of the size of a 3×3 convolution's weight.
at::Tensor orthogonalised(const at::Tensor& matrix) {
  at::Tensor gram = symmetric_product(matrix, matrix.t());
  const at::Tensor squared_norm = gram.trace() + kTiny * 1e-15;
  gram /= squared_norm;
  const at::Tensor bound = norm_by_rows(gram) + kTiny;  // No eigenvalue is larger.
  gram /= bound;
  at::Tensor product;
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    const at::Tensor factor = symmetric_product(gram, gram).mul_(kPolynomial[2]).add_(gram, kPolynomial[1]);
    factor.diagonal().add_(kPolynomial[0]);
    product =
        iteration == 0 ? factor / (bound * squared_norm).sqrt().clamp_min(kTiny) : symmetric_product(factor, product);
    if (iteration + 1 < kIterations) gram = symmetric_product(symmetric_product(factor, gram), factor);
  }
  return ops::matrix_product(product, matrix);
}

// The same for a GPU, where launches cost more than arithmetic: the matrices are padded with zeros into one batch. The
// iterations work on the matrices themselves, since bf16 would lose the Gram matrix's small eigenvalues.
std::vector<at::Tensor> orthogonalised_together(const std::vector<at::Tensor>& matrices, at::ScalarType type) {
  const auto longest = [&](int axis) {
    return kernels::round_up(
        std::ranges::max(matrices, {}, [&](const at::Tensor& of) { return of.size(axis); }).size(axis), 8);
  };
  const auto part_of = [&](const at::Tensor& batch, int64_t at) {
    return batch[at].narrow(0, 0, matrices[at].size(0)).narrow(1, 0, matrices[at].size(1));
  };
  at::Tensor batch = matrices.front().new_zeros({std::ssize(matrices), longest(0), longest(1)}, type);
  const at::Tensor norms = at::stack(at::_foreach_norm(matrices)) + kTiny;
  for (int64_t at = 0; at < batch.size(0); ++at) {
    at::Tensor part = part_of(batch, at);
    at::div_out(part, matrices[at], norms[at]);
  }
  for (int iteration = 0; iteration < kIterations; ++iteration) {
    const at::Tensor grams = batch.bmm(batch.mT());
    const at::Tensor bounds = iteration == 0
                                  ? at::linalg_vector_norm(grams, 2, {2}, true, at::kFloat).norm(2, {1}, true) + kTiny
                                  : at::Tensor();
    if (iteration == 0) grams.div_(bounds);
    const at::Tensor factors = grams.baddbmm(grams, grams, kPolynomial[1], kPolynomial[2]);
    factors.diagonal(0, 1, 2).add_(kPolynomial[0]);
    if (iteration == 0) factors.mul_(bounds.rsqrt());
    batch = factors.bmm(batch);
  }
  std::vector<at::Tensor> results(matrices.size());
  for (int64_t at = 0; at < batch.size(0); ++at) results[at] = part_of(batch, at);
  return results;
}

// A view with no more rows than columns.
at::Tensor as_wide_matrix(const at::Tensor& weight) {
  const at::Tensor matrix = weight.permute({0, 2, 3, 1}).flatten(1);
  return matrix.size(0) > matrix.size(1) ? matrix.t() : matrix;
}

void step_together(const std::vector<MuonWeight>& weights, bool in_bf16) {
  std::vector<at::Tensor> values, gradients, momenta, sizes;
  for (const MuonWeight& weight : weights) {
    values.push_back(as_wide_matrix(weight.value));
    gradients.push_back(as_wide_matrix(weight.gradient));
    momenta.push_back(as_wide_matrix(weight.momentum));
    sizes.push_back(weight.size);
  }
  at::_foreach_lerp_(momenta, gradients, 1 - kMomentum);
  const std::vector<at::Tensor> updates = at::_foreach_lerp(gradients, momenta, kMomentum);
  const std::vector<at::Tensor> directions =
      values.front().is_cpu() ? std::vector{orthogonalised(updates.front())}
                              : orthogonalised_together(updates, in_bf16 ? at::kBFloat16 : at::kFloat);
  const auto norms_of_values = [&] {
    return values.front().is_cpu() ? norm_by_rows(values.front()).view({1}) : at::stack(at::_foreach_norm(values));
  };
  const at::Tensor norms = norms_of_values();
  const at::Tensor lengths = norms * at::stack(sizes);
  for (int64_t at = 0; at < std::ssize(values); ++at)
    values[at].addcmul_(directions[at], lengths[at], -1 / std::sqrt(values[at].size(0)));
  // Batch norm hides the norm from the loss. Holding it takes the place of weight decay.
  const at::Tensor ratios = norms / (norms_of_values() + kTiny);
  for (int64_t at = 0; at < std::ssize(values); ++at) values[at].mul_(ratios[at]);
}

}  // namespace

double muon_rate(int64_t steps) { return std::min(30.0, 420 / std::sqrt(static_cast<double>(steps))); }

// The CPU is quickest with one matrix in its cache. On a GPU, small matrices go together, and large ones by shape.
void muon_step(const std::vector<MuonWeight>& weights, bool in_bf16) {
  constexpr int64_t kMostSmallRows = 512;
  constexpr int64_t kMostSmallColumns = 4608;
  std::map<std::vector<int64_t>, std::vector<MuonWeight>> by_shape;
  for (const MuonWeight& weight : weights) {
    const std::vector<int64_t> shape = as_wide_matrix(weight.value).sizes().vec();
    if (weight.value.is_cpu()) {
      step_together({weight}, false);
    } else {
      by_shape[shape[0] <= kMostSmallRows && shape[1] <= kMostSmallColumns ? std::vector<int64_t>() : shape].push_back(
          weight);
    }
  }
  for (const auto& [shape, together] : by_shape) step_together(together, in_bf16);
}

}  // namespace flashcaps::train
