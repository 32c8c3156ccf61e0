// Routing in the windows of a map, for the layers of flashcaps.nn. Each operator gives the fields of Parents.
#include <ATen/ATen.h>
#include <torch/library.h>

#include "ops/matrix_routing/matrix_routing.h"
#include "ops/support.h"

namespace flashcaps::ops {
namespace {

using Results = std::vector<at::Tensor>;

RoutedWindows checked_windows(const char* name, const at::Tensor& pose, const at::Tensor& activation,
                              const at::Tensor& weight, int64_t iterations, int64_t stride, bool with_couplings,
                              at::ScalarType type) {
  TORCH_CHECK_VALUE(pose.dim() == 6 && weight.dim() == 6 && pose.sym_size(4) == 4 && pose.sym_size(5) == 4 &&
                        activation.sym_sizes() == pose.sym_sizes().slice(0, 4) &&
                        pose.sym_size(1) >= weight.sym_size(0) && pose.sym_size(2) >= weight.sym_size(1) &&
                        pose.sym_size(3) == weight.sym_size(2),
                    name,
                    ": expected pose [batch, height, width, types, 4, 4] and activation [batch, height, width, types], "
                    "no smaller than weight [kernel, kernel, types, parents, 4, 4], got shapes ",
                    pose.sym_sizes(), ", ", activation.sym_sizes(), " and ", weight.sym_sizes());
  TORCH_CHECK_VALUE(iterations >= 1 && stride >= 1, name, ": expected iterations and stride of at least 1, got ",
                    iterations, " and ", stride);
  return {pose.to(type).flatten(4), activation.to(type), weight.to(type), iterations, stride, {}, with_couplings};
}

Results as_results(const Parents& parents, at::ScalarType type) {
  Results results{parents.pose.unflatten(-1, {4, 4}).to(type), parents.mass.to(type), parents.evidence.to(type)};
  if (parents.couplings.defined()) results.push_back(parents.couplings.to(type));
  return results;
}

Results em_windows(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight, int64_t iterations,
                   int64_t stride, bool with_couplings, const at::Tensor& beta_u, const at::Tensor& beta_a) {
  const auto [work, result] = routing_types("EmRouting", {pose, activation, weight, beta_u, beta_a});
  const auto windows = checked_windows("EmRouting", pose, activation, weight, iterations, stride, with_couplings, work);
  return as_results(em_route(windows, beta_u.to(work), beta_a.to(work)), result);
}

Results vb_windows(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight, int64_t iterations,
                   int64_t stride, bool with_couplings, double alpha0, double beta0, double nu0) {
  const auto [work, result] = routing_types("VbRouting", {pose, activation, weight});
  const auto windows = checked_windows("VbRouting", pose, activation, weight, iterations, stride, with_couplings, work);
  return as_results(vb_route(windows, {alpha0, beta0, nu0}), result);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def(
      "_em_windows(Tensor pose, Tensor activation, Tensor weight, int iterations, int stride, bool with_couplings, "
      "Tensor beta_u, Tensor beta_a) -> Tensor[]",
      &em_windows);
  library.def(
      "_vb_windows(Tensor pose, Tensor activation, Tensor weight, int iterations, int stride, bool with_couplings, "
      "float alpha0, float beta0, float nu0) -> Tensor[]",
      &vb_windows);
}

}  // namespace flashcaps::ops
