// EM and variational routing in the windows of a map of matrix capsules.
#pragma once

#include "flashcaps/routing.h"
#include "ops/support.h"

namespace flashcaps::ops {

// All tensors have one type, fp32 or float64.
struct RoutedWindows {
  at::Tensor pose;        // [B,H,W,T,16]
  at::Tensor activation;  // [B,H,W,T]
  at::Tensor weight;      // [kh,kw,T,K,4,4]
  int64_t iterations;
  int64_t stride = 1;
  at::Tensor coordinates;       // [kh,kw,T,2], added to the votes; or undefined
  bool with_couplings = false;  // For looking at: it stores the votes.
};

struct Parents {
  at::Tensor pose;  // [B,OH,OW,K,16]
  at::Tensor mass;  // [B,OH,OW,K]
  // [B,OH,OW,K]. EM: the activation's logit. Variational: the precision's expected log-determinant.
  at::Tensor evidence;
  at::Tensor couplings;  // [B,OH,OW,K,kh × kw × T], of the last iteration; only on request.
};

// beta_u and beta_a [K]
Parents em_route(const RoutedWindows& windows, const at::Tensor& beta_u, const at::Tensor& beta_a);

struct Priors {
  double alpha0 = 1e-3;
  double beta0 = 1;
  double nu0 = 16;
};
Parents vb_route(const RoutedWindows& windows, const Priors& priors = Priors());

// The definitions of those two, in which only the sweeps over the votes may be fused.
decltype(em_route) em_route_by_sweeps;
decltype(vb_route) vb_route_by_sweeps;

// It rises with the iterations, which count from 1.
inline double em_inverse_temperature(int64_t step) { return 1 - std::pow(0.95, step); }

}  // namespace flashcaps::ops
