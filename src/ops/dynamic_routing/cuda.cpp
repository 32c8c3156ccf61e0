// Three iterations take eight launches forward, and eight backward.
#include "ops/votes/cuda.h"

#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cuda/squash.h"
#include "ops/cuda_launch.h"
#include "ops/dynamic_routing/fused.h"

namespace flashcaps::ops {
namespace {

namespace cuda = kernels::cuda;
using cuda::Quad;

cuda::ParentVectors parent_vectors(const DeviceVotes& votes, const at::Tensor& sums, const at::Tensor& partial) {
  return {votes.votes(), sums.size(3), partial.defined() ? partial.size(0) : 0, values_of(partial)};
}

}  // namespace

RoutingOutputs routing_forward_cuda(const RoutingInputs& inputs) {
  const auto& [u, weight, iterations] = std::tie(inputs.u, inputs.weight, inputs.iterations);
  const auto [output, sums, softmax] = empty_routing_outputs(inputs);
  const DeviceVotes votes(u, weight);
  // A logit is its vote's product with the sum of the earlier outputs.
  const at::Tensor earlier = votes.empty_vectors(1);
  at::Tensor couplings;
  for (int64_t step = 0; step < iterations; ++step) {
    if (step == 1) couplings = votes.empty_numbers(1);
    if (step > 0)
      launch(cuda::Agreement<1>{votes.votes(), {values_of<Quad>(earlier)}, {values_of(couplings)}, true}, u.device());
    const at::Tensor partial = votes.partial_sums(couplings);
    launch(cuda::Squash{parent_vectors(votes, sums, partial), values_of(sums[step]), values_of(output),
                        values_of(earlier), step == 0},
           u.device());
  }
  return {output, sums, softmax};
}

RoutingGradients routing_backward_cuda(const RoutingInputs& inputs, const at::Tensor& grad_output,
                                       const at::Tensor& sums, const at::Tensor& /*softmax*/) {
  const auto& [u, weight] = std::tie(inputs.u, inputs.weight);
  check_shape("dynamic_routing", "a gradient", grad_output, sums.sym_sizes().slice(1));
  const DeviceVotes votes(u, weight);
  const at::Tensor dense_sums = sums.contiguous();
  const at::Tensor dense_grad = grad_output.contiguous();
  const at::Tensor grad_earlier = at::empty_like(dense_grad);
  // An iteration gives the votes' gradient two terms: couplings times the sums' gradient, and the logits' gradient
  // times the earlier outputs. The first iteration has only the former, and its couplings are not stored.
  const int64_t last = sums.size(0) - 1;
  const at::Tensor scales = votes.empty_numbers(2 * last);
  const at::Tensor vectors = votes.empty_vectors(2 * last + 1);
  at::Tensor partial;
  for (int64_t step = last; step >= 0; --step) {
    const at::Tensor grad_sums = vectors[2 * step];
    const at::Tensor earlier = step > 0 ? vectors[2 * step - 1] : at::Tensor();
    launch(cuda::SquashGradient{parent_vectors(votes, sums, partial), values_of(dense_sums), step,
                                step == last ? values_of(dense_grad) : nullptr, values_of(grad_earlier),
                                values_of(grad_sums), values_of(earlier)},
           u.device());
    partial.reset();
    if (step == 0) break;
    const at::Tensor grad_logits = scales[2 * step - 2];
    launch(cuda::Agreement<2>{votes.votes(),
                              {values_of<Quad>(earlier), values_of<Quad>(grad_sums)},
                              {values_of(scales[2 * step - 1]), values_of(grad_logits)},
                              true},
           u.device());
    partial = votes.partial_sums(grad_logits);
  }
  const auto [grad_u, grad_weight] = votes.gradients(scales, vectors);
  return {grad_u, u.new_empty({0}), grad_weight, u.new_empty({0}), u.new_empty({0})};
}

TORCH_LIBRARY_IMPL(flashcaps, CUDA, library) {
  implement_routing<routing_forward_cuda, routing_backward_cuda>(library);
}

}  // namespace flashcaps::ops
