// The fused operator's schema and its autograd.
#include "ops/matrix_routing/fused.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "kernels/cuda/matrix_windows.h"
#include "ops/second_order.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

MatrixResults empty_matrix_gradients(const OptionalTensor& /*grad_pose*/, const OptionalTensor& /*grad_mass*/,
                                     const OptionalTensor& /*grad_evidence*/, const at::Tensor& /*history*/,
                                     const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                                     const OptionalTensor& beta_u, const OptionalTensor& /*beta_a*/,
                                     const OptionalTensor& /*coordinates*/, at::ArrayRef<double> /*priors*/,
                                     int64_t /*stride*/) {
  const auto like = [](const at::Tensor& input) { return input.new_empty_symint(input.sym_sizes()); };
  return {like(pose), like(activation), like(weight), pose.new_empty_symint({beta_u ? 2 : 0, weight.sym_size(3)})};
}

struct MatrixRouting : torch::autograd::Function<MatrixRouting> {
  static constexpr size_t kArguments = 9;

  static variable_list forward(AutogradContext* context, const at::Tensor& pose, const at::Tensor& activation,
                               const at::Tensor& weight, const OptionalTensor& beta_u, const OptionalTensor& beta_a,
                               const OptionalTensor& coordinates, at::ArrayRef<double> priors, int64_t iterations,
                               int64_t stride) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto [mean, mass, evidence, history] =
        matrix_routing_forward(pose, activation, weight, beta_u, beta_a, coordinates, priors, iterations, stride);
    context->save_for_backward({pose, activation, weight, beta_u.value_or(at::Tensor()), beta_a.value_or(at::Tensor()),
                                coordinates.value_or(at::Tensor()), history});
    context->saved_data["priors"] = priors.vec();
    context->saved_data["stride"] = stride;
    context->mark_non_differentiable({history});
    context->set_materialize_grads(false);
    return {mean, mass, evidence, history};
  }

  static variable_list backward(AutogradContext* context, const variable_list& of_results) {
    const variable_list saved = context->get_saved_variables();
    const auto& [coordinates, history] = std::tie(saved[5], saved[6]);
    const std::vector<double> priors = context->saved_data["priors"].toDoubleVector();
    const int64_t stride = context->saved_data["stride"].toInt();
    variable_list grads;
    if (std::ranges::any_of(of_results,
                            [](const at::Tensor& of) { return of.defined() && needs_twin_gradients(of); })) {
      // The results that have a gradient, as one vector.
      const auto joined = [&](const variable_list& results) {
        variable_list flat;
        for (size_t at = 0; at < results.size(); ++at) {
          if (of_results[at].defined()) flat.push_back(results[at].reshape(-1));
        }
        return at::cat(flat);
      };
      grads = differentiable_gradients({saved.begin(), saved.begin() + 5}, joined(of_results), [&](const auto& x) {
        const RoutedWindows windows{x[0], x[1], x[2], history.size(0), stride, coordinates};
        const Parents parents = priors.empty() ? em_route_by_sweeps(windows, x[3], x[4])
                                               : vb_route_by_sweeps(windows, {priors[0], priors[1], priors[2]});
        return joined({parents.pose, parents.mass, parents.evidence});
      });
    } else {
      const auto [pose, activation, weight, betas] = matrix_routing_backward(
          if_defined(of_results[0]), if_defined(of_results[1]), if_defined(of_results[2]), history, saved[0], saved[1],
          saved[2], if_defined(saved[3]), if_defined(saved[4]), if_defined(coordinates), priors, stride);
      grads = {pose, activation, weight};
      if (priors.empty()) grads.insert(grads.end(), {betas[0], betas[1]});
    }
    grads.resize(kArguments);
    return grads;
  }
};

MatrixResults matrix_routing_autograd(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                                      const OptionalTensor& beta_u, const OptionalTensor& beta_a,
                                      const OptionalTensor& coordinates, at::ArrayRef<double> priors,
                                      int64_t iterations, int64_t stride) {
  const variable_list results =
      MatrixRouting::apply(pose, activation, weight, beta_u, beta_a, coordinates, priors, iterations, stride);
  return {results[0], results[1], results[2], results[3]};
}

}  // namespace

MatrixResults empty_matrix_results(const at::Tensor& pose, const at::Tensor& /*activation*/, const at::Tensor& weight,
                                   const OptionalTensor& /*beta_u*/, const OptionalTensor& /*beta_a*/,
                                   const OptionalTensor& /*coordinates*/, at::ArrayRef<double> /*priors*/,
                                   int64_t iterations, int64_t stride) {
  const auto windows = [&](int axis) { return (pose.sym_size(axis + 1) - weight.sym_size(axis)) / stride + 1; };
  const at::Tensor mass = pose.new_empty_symint({pose.sym_size(0), windows(0), windows(1), weight.sym_size(3)});
  return {pose.new_empty_symint({pose.sym_size(0), windows(0), windows(1), weight.sym_size(3), kernels::kPose}), mass,
          at::empty_like(mass),
          pose.new_empty_symint({iterations, 2, pose.sym_size(0) * windows(0) * windows(1), weight.sym_size(3),
                                 kernels::cuda::kParentFloats})};
}

MatrixResults matrix_routing_forward(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                                     const OptionalTensor& beta_u, const OptionalTensor& beta_a,
                                     const OptionalTensor& coordinates, at::ArrayRef<double> priors, int64_t iterations,
                                     int64_t stride) {
  static const auto op = find_operator<decltype(matrix_routing_forward)>("flashcaps::_matrix_routing_forward");
  return op.call(pose, activation, weight, beta_u, beta_a, coordinates, priors, iterations, stride);
}

MatrixResults matrix_routing_backward(const OptionalTensor& grad_pose, const OptionalTensor& grad_mass,
                                      const OptionalTensor& grad_evidence, const at::Tensor& history,
                                      const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                                      const OptionalTensor& beta_u, const OptionalTensor& beta_a,
                                      const OptionalTensor& coordinates, at::ArrayRef<double> priors, int64_t stride) {
  static const auto op = find_operator<decltype(matrix_routing_backward)>("flashcaps::_matrix_routing_backward");
  return op.call(grad_pose, grad_mass, grad_evidence, history, pose, activation, weight, beta_u, beta_a, coordinates,
                 priors, stride);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def(
      "_matrix_routing_forward(Tensor pose, Tensor activation, Tensor weight, Tensor? beta_u, Tensor? beta_a, "
      "Tensor? coordinates, float[] priors, int iterations, int stride) -> (Tensor, Tensor, Tensor, Tensor)");
  library.def(
      "_matrix_routing_backward(Tensor? grad_pose, Tensor? grad_mass, Tensor? grad_evidence, Tensor history, "
      "Tensor pose, Tensor activation, Tensor weight, Tensor? beta_u, Tensor? beta_a, Tensor? coordinates, "
      "float[] priors, int stride) -> (Tensor, Tensor, Tensor, Tensor)");
  library.impl("_matrix_routing_forward", c10::kMeta, &empty_matrix_results);
  library.impl("_matrix_routing_backward", c10::kMeta, &empty_matrix_gradients);
  library.impl("_matrix_routing_forward", c10::DispatchKey::Autograd, &matrix_routing_autograd);
}

}  // namespace flashcaps::ops
