// What EM and variational routing do to their parents between two sweeps, and its gradient. ops/matrix_routing defines
// the arithmetic. Sixteen threads share a parent, one for each cell of its pose.
#pragma once

#include "kernels/cuda/matrix_windows.h"

namespace flashcaps::kernels::cuda {

// Both step up to where the asymptotic series holds. x > 0
inline constexpr int kGammaSteps = 6;

FLASHCAPS_DEVICE float digamma(float x) {
  float below = 0;
  for (int step = 0; step < kGammaSteps; ++step, ++x) below += 1 / x;
  const float r = 1 / (x * x);
  return logf(x) - 0.5F / x - r * (1.F / 12 - r * (1.F / 120 - r / 252)) - below;
}

FLASHCAPS_DEVICE float trigamma(float x) {
  float below = 0;
  for (int step = 0; step < kGammaSteps; ++step, ++x) below += 1 / (x * x);
  const float r = 1 / (x * x);
  return (1 + 0.5F / x + r * (1.F / 6 - r * (1.F / 30 - r / 42))) / x + below;
}

// One cell of a parent.
struct CellRows {
  float first;
  float second;
  float last;
};

struct CellFit {
  float mass;
  float move;  // From the centre to the mean.
  float mean;
  float scatter;
  float spread;    // EM: the variance. Variational: the inverse of the Wishart's scale.
  float log_term;  // Summed over the cells, EM: the logarithm of σ. Variational: the expected log-determinant.
};

struct GaussianRule {
  using Shared = NoSharedMemory;
  static constexpr int kBlocksTogether = 4;
  static constexpr auto kFloor = static_cast<float>(kVarianceFloor);

  int64_t count;  // M × K
  int parents;
  float prior_mass;  // So much votes for zero.
  // For EM; otherwise the first two are null.
  const float* beta_u;
  const float* beta_a;
  float parents_per_child;
  float inverse_temperature;
  // For variational routing.
  float alpha0;
  float nu0;

  const ParentRows* gaussians;  // [M,K]: those that the sweep took
  int64_t parts;
  const ParentRows* partial;  // [parts,M,K], from a sweep

  int threads() const { return kMostThreads; }
  int64_t blocks() const { return tiles_of(count * kPose, kMostThreads); }
  FLASHCAPS_DEVICE bool is_em() const { return beta_u != nullptr; }

  // Calls visit(thread, parent, cell).
  template <class Visit>
  FLASHCAPS_DEVICE void each_cell(const Block& block, const Visit& visit) const {
    block.each([&](int thread) {
      const int64_t parent = (int64_t{block.index} * kMostThreads + thread) / kPose;
      if (parent < count) visit(thread, parent, static_cast<int>(thread % kPose));
    });
  }

  FLASHCAPS_DEVICE CellRows sum_of_parts(int64_t parent, int cell) const {
    return {sum_in_runs(parts, [&](int64_t part) { return partial[part * count + parent].first[cell]; }),
            sum_in_runs(parts, [&](int64_t part) { return partial[part * count + parent].second[cell]; }),
            sum_in_runs(parts, [&](int64_t part) { return partial[part * count + parent].last; })};
  }

  static FLASHCAPS_DEVICE void store(ParentRows& rows, int cell, const CellRows& values) {
    rows.first[cell] = values.first;
    rows.second[cell] = values.second;
    if (cell == 0) rows.last = values.last;
    if (cell < 3) rows.padding[cell] = 0;
  }

  FLASHCAPS_DEVICE float degrees(float mass) const { return mass + nu0 + 1; }

  FLASHCAPS_DEVICE CellFit fit(const CellRows& moments, int64_t parent, int cell) const {
    const float centre = gaussians[parent].first[cell];
    CellFit fit{moments.last, (moments.first - prior_mass * centre) / (moments.last + prior_mass)};
    fit.mean = centre + fit.move;
    fit.scatter = moments.second + fit.move * (fit.mass * fit.move - 2 * moments.first);
    const float scatter = fit.scatter < 0 ? 0 : fit.scatter;
    if (is_em()) {
      fit.spread = scatter / (fit.mass + prior_mass) + kFloor;
      fit.log_term = logf(fit.spread) / 2;
    } else {
      fit.spread = scatter + prior_mass * fit.mean * fit.mean + (1 + kFloor);
      fit.log_term = digamma((degrees(fit.mass) - static_cast<float>(cell)) / 2) - logf(fit.spread / 2);
    }
    return fit;
  }

  // EM's cost of a unit of mass, and its activation's logit.
  FLASHCAPS_DEVICE float unit_cost(int64_t parent, float log_sigma) const {
    return parents_per_child * (kPose * beta_u[parent % parents] + log_sigma);
  }
  FLASHCAPS_DEVICE float logit(int64_t parent, float mass, float log_sigma) const {
    return inverse_temperature * (beta_a[parent % parents] - mass * unit_cost(parent, log_sigma));
  }
};

struct GaussianUpdate : GaussianRule {
  ParentRows* moments;  // [M,K], for the backward
  ParentRows* next;     // [M,K]; null in the last iteration, which gives the results
  float* mean;          // [M,K,16]
  float* mass;          // [M,K]
  float* evidence;      // [M,K]

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& /*shared*/) const {
    PerThread<CellFit> fits{};
    PerThread<float> log_sums{};
    each_cell(block, [&](int thread, int64_t parent, int cell) {
      const CellRows sums = sum_of_parts(parent, cell);
      store(moments[parent], cell, sums);
      fits[thread] = fit(sums, parent, cell);
      log_sums[thread] = fits[thread].log_term;
    });
    block.sum_lanes<kPose>(log_sums);
    each_cell(block, [&](int thread, int64_t parent, int cell) {
      const CellFit& own = fits[thread];
      const float found = is_em() ? logit(parent, own.mass, log_sums[thread]) : log_sums[thread];
      if (next == nullptr) {
        mean[parent * kPose + cell] = own.mean;
        if (cell == 0) mass[parent] = own.mass;
        if (cell == 0) evidence[parent] = found;
      } else if (is_em()) {
        const float log_activation = fminf(found, 0) - log1pf(expf(-fabsf(found)));
        store(next[parent], cell, {own.mean, 0.5F / own.spread, log_activation - log_sums[thread]});
      } else {
        const float bias = digamma(own.mass + alpha0) + (found - kPose / (own.mass + prior_mass)) / 2;
        store(next[parent], cell, {own.mean, 0.5F * degrees(own.mass) / own.spread, bias});
      }
    });
  }
};

// `partial` is the gradient of the next Gaussians. The last iteration has no parts, and takes those of the results.
struct GaussianGradient : GaussianRule {
  const ParentRows* moments;
  const float* grad_mean;  // Any of these three may be null.
  const float* grad_mass;
  const float* grad_evidence;
  ParentRows* grad_moments;
  float* grad_betas;  // [2,M,K], for EM

  // Of one cell. That of the mass is still to be summed over the cells.
  struct FitGradient {
    float mean;
    float scatter;
    float mass;
  };

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& /*shared*/) const {
    PerThread<CellFit> fits{};
    PerThread<float> log_sums{};
    each_cell(block, [&](int thread, int64_t parent, int cell) {
      const ParentRows& own = moments[parent];
      fits[thread] = fit({own.first[cell], own.second[cell], own.last}, parent, cell);
      log_sums[thread] = fits[thread].log_term;
    });
    block.sum_lanes<kPose>(log_sums);
    PerThread<float> of_mass{};
    each_cell(block, [&](int thread, int64_t parent, int cell) {
      const CellFit& own = fits[thread];
      const CellRows of_next = sum_of_parts(parent, cell);
      const float of_evidence = grad_evidence != nullptr ? grad_evidence[parent] : 0;
      FitGradient grad = is_em() ? through_em(own, log_sums[thread], of_next, of_evidence, parent, cell)
                                 : through_variational(own, of_next, of_evidence, cell);
      if (grad_mean != nullptr) grad.mean += grad_mean[parent * kPose + cell];
      if (grad_mass != nullptr && cell == 0) grad.mass += grad_mass[parent];
      if (own.scatter < 0) grad.scatter = 0;
      const float of_move = grad.mean + 2 * grad.scatter * (own.mass * own.move - moments[parent].first[cell]);
      const float of_numerator = of_move / (own.mass + prior_mass);
      grad_moments[parent].first[cell] = of_numerator - 2 * own.move * grad.scatter;
      grad_moments[parent].second[cell] = grad.scatter;
      of_mass[thread] = grad.mass + own.move * (grad.scatter * own.move - of_numerator);
    });
    block.sum_lanes<kPose>(of_mass);
    each_cell(block, [&](int thread, int64_t parent, int cell) {
      if (cell == 0) grad_moments[parent].last = of_mass[thread];
    });
  }

  FLASHCAPS_DEVICE FitGradient through_em(const CellFit& own, float log_sigma, const CellRows& of_next,
                                          float of_evidence, int64_t parent, int cell) const {
    const float of_logit = of_evidence + of_next.last / (1 + expf(logit(parent, own.mass, log_sigma)));
    const float of_cost = -inverse_temperature * of_logit;
    const float of_unit_cost = of_cost * own.mass * parents_per_child;
    const float of_variance = (of_unit_cost - of_next.last - of_next.second / own.spread) / (2 * own.spread);
    FitGradient grad{of_next.first, of_variance / (own.mass + prior_mass)};
    grad.mass = own.scatter < 0 ? 0 : -grad.scatter * (own.scatter / (own.mass + prior_mass));
    if (cell != 0) return grad;
    grad.mass += of_cost * unit_cost(parent, log_sigma);
    grad_betas[parent] = kPose * of_unit_cost;
    grad_betas[count + parent] = -of_cost;
    return grad;
  }

  FLASHCAPS_DEVICE FitGradient through_variational(const CellFit& own, const CellRows& of_next, float of_evidence,
                                                   int cell) const {
    const float of_log_det = of_evidence + of_next.last / 2;
    const float of_degrees = of_next.second / (2 * own.spread);
    const float of_spread = -(of_log_det + of_degrees * degrees(own.mass)) / own.spread;
    FitGradient grad{of_next.first + 2 * prior_mass * own.mean * of_spread, of_spread,
                     of_degrees + of_log_det * trigamma((degrees(own.mass) - static_cast<float>(cell)) / 2) / 2};
    const float beta = own.mass + prior_mass;
    if (cell == 0) grad.mass += of_next.last * (trigamma(own.mass + alpha0) + 0.5F * kPose / (beta * beta));
    return grad;
  }
};

}  // namespace flashcaps::kernels::cuda
