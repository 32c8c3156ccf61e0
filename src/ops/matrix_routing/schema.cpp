#include <ATen/ATen.h>
#include <torch/library.h>

#include "ops/matrix_routing/matrix_routing.h"
#include "ops/support.h"

namespace flashcaps {
namespace {

// The public operators route one window, which holds all children.
ops::RoutedWindows one_window(const char* name, const at::Tensor& pose, const at::Tensor& activation,
                              const at::Tensor& weight, int64_t iterations, at::ScalarType type) {
  const auto holds_matrices = [](const at::Tensor& tensor) {
    return tensor.dim() == 4 && tensor.sym_size(2) == 4 && tensor.sym_size(3) == 4;
  };
  TORCH_CHECK_VALUE(holds_matrices(pose) && holds_matrices(weight) && pose.sym_size(1) == weight.sym_size(0) &&
                        activation.sym_sizes() == pose.sym_sizes().slice(0, 2),
                    name,
                    ": expected pose [batch, children, 4, 4], activation [batch, children] and weight [children, "
                    "parents, 4, 4], got shapes ",
                    pose.sym_sizes(), ", ", activation.sym_sizes(), " and ", weight.sym_sizes());
  TORCH_CHECK_VALUE(iterations >= 1, name, ": expected iterations of at least 1, got ", iterations);
  return {pose.to(type).flatten(2).unsqueeze(1).unsqueeze(1), activation.to(type).unsqueeze(1).unsqueeze(1),
          weight.to(type).unsqueeze(0).unsqueeze(0), iterations};
}

}  // namespace

EmRouted em_routing(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                    const at::Tensor& beta_u, const at::Tensor& beta_a, int64_t iterations) {
  const auto types = ops::routing_types("em_routing", {pose, activation, weight, beta_u, beta_a});
  const auto window = one_window("em_routing", pose, activation, weight, iterations, types.work);
  TORCH_CHECK_VALUE(beta_u.sym_sizes() == weight.sym_sizes().slice(1, 1) && beta_a.sym_sizes() == beta_u.sym_sizes(),
                    "em_routing: expected beta_u and beta_a of [", weight.sym_size(1),
                    "], one for each parent, got shapes ", beta_u.sym_sizes(), " and ", beta_a.sym_sizes());
  const ops::Parents parents = ops::em_route(window, beta_u.to(types.work), beta_a.to(types.work));
  return {parents.pose.flatten(0, 2).unflatten(-1, {4, 4}).to(types.result),
          parents.evidence.flatten(0, 2).sigmoid().to(types.result)};
}

VbRouted vb_routing(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight, int64_t iterations,
                    double alpha0, double beta0, double nu0) {
  const auto types = ops::routing_types("vb_routing", {pose, activation, weight});
  const auto window = one_window("vb_routing", pose, activation, weight, iterations, types.work);
  const ops::Parents parents = ops::vb_route(window, {alpha0, beta0, nu0});
  return {parents.pose.flatten(0, 2).unflatten(-1, {4, 4}).to(types.result),
          parents.mass.flatten(0, 2).to(types.result), parents.evidence.flatten(0, 2).to(types.result)};
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def(
      "em_routing(Tensor pose, Tensor activation, Tensor weight, Tensor beta_u, Tensor beta_a, int iterations=3) -> "
      "(Tensor, Tensor)",
      [](const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight, const at::Tensor& beta_u,
         const at::Tensor& beta_a, int64_t iterations) {
        const EmRouted routed = em_routing(pose, activation, weight, beta_u, beta_a, iterations);
        return std::tuple{routed.pose, routed.activation};
      });
  library.def(
      "vb_routing(Tensor pose, Tensor activation, Tensor weight, int iterations=3, float alpha0=1e-3, float beta0=1.0, "
      "float nu0=16.0) -> (Tensor, Tensor, Tensor)",
      [](const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight, int64_t iterations,
         double alpha0, double beta0, double nu0) {
        const VbRouted routed = vb_routing(pose, activation, weight, iterations, alpha0, beta0, nu0);
        return std::tuple{routed.pose, routed.mass, routed.log_det};
      });
}

}  // namespace flashcaps
