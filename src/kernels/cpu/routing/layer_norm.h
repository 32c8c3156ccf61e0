// What makes a parent of its sum of votes in inverted routing. In double, since the square of a large fp32 sum
// overflows.
#pragma once

#include <cmath>

#include "kernels/routing_shape.h"

namespace flashcaps::kernels {

// Σ term(o), as four sums that need not wait for each other.
template <class Term>
double sum_over(int64_t dims, const Term& term) {
  double sums[4] = {};
  int64_t o = 0;
  for (; o + 4 <= dims; o += 4) {
    for (int part = 0; part < 4; ++part) sums[part] += term(o + part);
  }
  for (; o < dims; ++o) sums[0] += term(o);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// norm [2,dims]: the gain, then the bias. The result is multiplied by `factor`.
class LayerNorm {
 public:
  LayerNorm(const float* s, int64_t dims, const float* norm, float factor)
      : s_(s), dims_(dims), norm_(norm), factor_(factor) {}

  void forward(float* parent) const {
    for (int64_t o = 0; o < dims_; ++o)
      parent[o] = factor_ * static_cast<float>(standard(o) * norm_[o] + norm_[dims_ + o]);
  }

  // Adds to `grad_norm`.
  void backward(const float* grad, float* grad_s, float* grad_norm) const {
    const double shift = mean([&](int64_t o) { return grad[o] * norm_[o]; });
    const double along = mean([&](int64_t o) { return grad[o] * norm_[o] * standard(o); });
    for (int64_t o = 0; o < dims_; ++o) {
      grad_s[o] = factor_ * static_cast<float>(scale_ * (grad[o] * norm_[o] - shift - along * standard(o)));
      grad_norm[o] += factor_ * static_cast<float>(grad[o] * standard(o));
      grad_norm[dims_ + o] += factor_ * grad[o];
    }
  }

 private:
  template <class Term>
  double mean(const Term& term) const {
    return sum_over(dims_, term) / static_cast<double>(dims_);
  }
  double standard(int64_t o) const { return (s_[o] - mean_) * scale_; }

  const float* s_;
  int64_t dims_;
  const float* norm_;
  float factor_;
  double mean_ = mean([&](int64_t o) { return s_[o]; });
  double scale_ = 1 / std::sqrt(mean([&](int64_t o) { return (s_[o] - mean_) * (s_[o] - mean_); }) + kLayerNormEpsilon);
};

}  // namespace flashcaps::kernels
