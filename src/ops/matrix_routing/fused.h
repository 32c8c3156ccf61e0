// All iterations of EM or variational routing as one operator, on the CUDA kernels. On a GPU the arithmetic between the
// sweeps would otherwise take hundreds of launches.
#pragma once

#include "ops/matrix_routing/matrix_routing.h"

namespace flashcaps::ops {

// The arguments are those of RoutedWindows. EM has the betas, and variational routing the three `priors`.
//
// The forward gives the pose, mass and evidence of Parents, and then each iteration's Gaussians and moments,
// [R,2,windows,K,36]. The backward gives the gradients of pose, activation and weight, and those of the betas as [2,K].
using MatrixResults = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;
MatrixResults matrix_routing_forward(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                                     const OptionalTensor& beta_u, const OptionalTensor& beta_a,
                                     const OptionalTensor& coordinates, at::ArrayRef<double> priors, int64_t iterations,
                                     int64_t stride);
MatrixResults matrix_routing_backward(const OptionalTensor& grad_pose, const OptionalTensor& grad_mass,
                                      const OptionalTensor& grad_evidence, const at::Tensor& history,
                                      const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                                      const OptionalTensor& beta_u, const OptionalTensor& beta_a,
                                      const OptionalTensor& coordinates, at::ArrayRef<double> priors, int64_t stride);

// Uninitialised results, for the back ends.
decltype(matrix_routing_forward) empty_matrix_results;

}  // namespace flashcaps::ops
