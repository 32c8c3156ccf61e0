#include "ops/matrix_routing/matrix_routing.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "ops/back_ends.h"
#include "ops/matrix_routing/fused.h"
#include "ops/support.h"
#include "ops/vote_moments/vote_moments.h"

namespace flashcaps::ops {
namespace {

using kernels::kLeastMass;
using kernels::kPose;
using kernels::kVarianceFloor;

// Below, a parent's values are [B,OH,OW,16,K], or [B,OH,OW,1,K] where it has just one.
struct Gaussians {
  at::Tensor centre;
  at::Tensor sharpness;  // Half the precision.
  at::Tensor bias;
  bool even = false;  // Every child shares itself equally between the parents.

  at::Tensor packed() const { return at::cat({centre, sharpness, bias}, -2); }
};

struct Fit {
  at::Tensor mass;
  at::Tensor mean;
  at::Tensor scatter;  // About the mean.
};

class Voters {
 public:
  explicit Voters(const RoutedWindows& windows)
      : pose_(windows.pose.contiguous()),
        activation_(windows.activation.contiguous()),
        weight_(windows.weight.flatten(-2).transpose(-2, -1).contiguous()),
        coordinates_(windows.coordinates.defined() ? windows.coordinates.contiguous()
                                                   : weight_.new_zeros_symint({weight_.sym_size(0), weight_.sym_size(1),
                                                                               weight_.sym_size(2), 2})),
        stride_(windows.stride),
        with_couplings_(windows.with_couplings) {}

  Gaussians even() const {
    const auto windows = [&](int axis) { return (pose_.sym_size(axis + 1) - weight_.sym_size(axis)) / stride_ + 1; };
    const at::Tensor zeros =
        pose_.new_zeros_symint({pose_.sym_size(0), windows(0), windows(1), kPose, weight_.sym_size(-1)});
    return {zeros, zeros, zeros.narrow(-2, 0, 1), true};
  }

  // The mean is as if `prior_mass` had voted for zero. Moments are taken about the centre, which is near the mean:
  // about zero, the scatter of votes that agree would be lost to rounding.
  Fit fit(const Gaussians& parents, double prior_mass) const {
    const at::Tensor packed = parents.packed();
    VoteMoments* const find =
        is_fused_on_cpu({pose_, activation_, weight_, packed}) ? vote_moments_forward : vote_moments_in_pieces;
    const auto moments =
        find(pose_, activation_, weight_, packed, coordinates_, stride_, parents.even).split(kPose, -2);
    const auto& [first, second, mass] = std::tie(moments[0], moments[1], moments[2]);
    const at::Tensor move = first.sub(parents.centre, prior_mass) / above_zero(mass, prior_mass);
    return {mass, parents.centre + move, (second + move * (mass * move).sub(first, 2)).clamp_min(0)};
  }

  // `fit` is to `parents`.
  Parents result(const Gaussians& parents, const Fit& fit, const at::Tensor& evidence) const {
    return {fit.mean.transpose(-2, -1).contiguous(), fit.mass.squeeze(-2).contiguous(), evidence.squeeze(-2),
            with_couplings_ ? vote_couplings(pose_, weight_, parents.packed(), coordinates_, stride_, parents.even)
                            : at::Tensor()};
  }

 private:
  NoAutocast no_autocast_;
  at::Tensor pose_;
  at::Tensor activation_;
  at::Tensor weight_;
  at::Tensor coordinates_;
  int64_t stride_;
  bool with_couplings_;
};

// ONNX has no digamma, so a trace steps up by ψ(x) = ψ(x + 1) - 1 / x to where the asymptotic series holds. x > 0
at::Tensor digamma_of(const at::Tensor& x) {
  if (!UseTwins::active()) return x.digamma();
  constexpr int64_t kSteps = 8;
  const at::Tensor high = x + kSteps;
  const at::Tensor r = (high * high).reciprocal();
  const at::Tensor series = r * (1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r / 240)));
  return high.log() - 0.5 / high - series - (x.unsqueeze(-1) + at::arange(kSteps, x.options())).reciprocal().sum(-1);
}

// Σ over d < 16 of ψ((ν - d) / 2) + ln 2, with one digamma in place of sixteen: the duplication formula joins the terms
// in pairs, and ψ(x + 1) = ψ(x) + 1 / x steps up from the lowest.
at::Tensor wishart_digammas(const at::Tensor& nu) {
  const at::Tensor lowest = nu - (kPose - 1);
  const at::Tensor steps = at::arange(kPose - 2, nu.options()).unsqueeze(-1);
  const at::Tensor terms_above = (kPose - 2) - 2 * (steps / 2).floor();
  return kPose * digamma_of(lowest) + (terms_above / (lowest + steps)).sum(-2, true);
}

// Nothing, unless the CUDA kernels take these inputs.
std::optional<Parents> route_on_device(const RoutedWindows& windows, const at::Tensor& beta_u, const at::Tensor& beta_a,
                                       at::ArrayRef<double> priors) {
  const std::array all{windows.pose, windows.activation, windows.weight, beta_u, beta_a};
  if (windows.with_couplings || !is_fused(all) || is_fused_on_cpu(all) || windows.pose.sym_numel() == 0 ||
      windows.weight.sym_numel() == 0) {
    return std::nullopt;
  }
  const auto [pose, mass, evidence, history] =
      matrix_routing_forward(windows.pose, windows.activation, windows.weight, if_defined(beta_u), if_defined(beta_a),
                             if_defined(windows.coordinates), priors, windows.iterations, windows.stride);
  return Parents{pose, mass, evidence};
}

}  // namespace

Parents em_route(const RoutedWindows& windows, const at::Tensor& beta_u, const at::Tensor& beta_a) {
  const std::optional<Parents> fused = route_on_device(windows, beta_u, beta_a, {});
  return fused ? *fused : em_route_by_sweeps(windows, beta_u, beta_a);
}

Parents vb_route(const RoutedWindows& windows, const Priors& priors) {
  // At these bounds a parent without mass would meet a pole of the digamma function, or divide by zero.
  TORCH_CHECK_VALUE(priors.alpha0 > 0 && priors.beta0 > 0 && priors.nu0 > 14,
                    "vb_routing: expected alpha0 and beta0 above 0 and nu0 above 14, got ", priors.alpha0, ", ",
                    priors.beta0, " and ", priors.nu0);
  const std::optional<Parents> fused = route_on_device(windows, {}, {}, {priors.alpha0, priors.beta0, priors.nu0});
  return fused ? *fused : vb_route_by_sweeps(windows, priors);
}

Parents em_route_by_sweeps(const RoutedWindows& windows, const at::Tensor& beta_u, const at::Tensor& beta_a) {
  const Voters voters(windows);
  const at::IntArrayRef sizes = windows.weight.sizes();
  const double parents_per_child =
      static_cast<double>(sizes[3]) / static_cast<double>(std::max<int64_t>(1, sizes[0] * sizes[1] * sizes[2]));
  Gaussians parents = voters.even();
  {
    // The first centre needs only to be near the mean, and the result does not depend on it.
    const at::NoGradGuard no_grad;
    parents.centre = voters.fit(parents, kLeastMass).mean.detach();
  }
  for (int64_t step = 1;; ++step) {
    const Fit fit = voters.fit(parents, kLeastMass);
    const at::Tensor variance = fit.scatter / above_zero(fit.mass, kLeastMass) + kVarianceFloor;
    const at::Tensor log_sigma = 0.5 * variance.log().sum(-2, true);
    const at::Tensor cost = fit.mass * parents_per_child * (kPose * beta_u + log_sigma);
    const at::Tensor logit = em_inverse_temperature(step) * (beta_a - cost);
    if (step == windows.iterations) return voters.result(parents, fit, logit);
    // ONNX would make log_sigmoid the logarithm of a sigmoid, which underflows.
    parents = {fit.mean, 0.5 / variance, -at::softplus(-logit) - log_sigma};
  }
}

Parents vb_route_by_sweeps(const RoutedWindows& windows, const Priors& priors) {
  const Voters voters(windows);
  Gaussians parents = voters.even();
  for (int64_t step = 1;; ++step) {
    const Fit fit = voters.fit(parents, priors.beta0);
    const at::Tensor nu = fit.mass + (priors.nu0 + 1);
    const at::Tensor inverse_scale = fit.scatter.addcmul(fit.mean, fit.mean, priors.beta0) + (1 + kVarianceFloor);
    const at::Tensor log_det = wishart_digammas(nu) - inverse_scale.log().sum(-2, true);
    if (step == windows.iterations) return voters.result(parents, fit, log_det);
    // E ln π also has the term -ψ(Σ α), but that is the same for all parents.
    const at::Tensor log_pi = digamma_of(fit.mass + priors.alpha0);
    parents = {fit.mean, 0.5 * nu / inverse_scale, log_pi + 0.5 * (log_det - kPose / (fit.mass + priors.beta0))};
  }
}

}  // namespace flashcaps::ops
