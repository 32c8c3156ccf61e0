#include <ATen/ATen.h>
#include <torch/library.h>

#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/support.h"

namespace flashcaps::ops {

TensorPair empty_routing_outputs(const at::Tensor& u, const at::Tensor& weight, int64_t iterations,
                                 const OptionalTensor& /*logits*/, const OptionalTensor& /*norm*/,
                                 at::IntArrayRef window) {
  c10::SymInt samples = u.sym_size(0);
  for (int axis = 1; !window.empty() && axis <= 2; ++axis)
    samples *= (u.sym_size(axis) + 2 * window[2] - window[0]) / window[1] + 1;
  return {u.new_empty_symint({samples, weight.sym_size(1), weight.sym_size(2)}),
          u.new_empty_symint({iterations, samples, weight.sym_size(1), weight.sym_size(2)})};
}

RoutingGradients empty_routing_gradients(const at::Tensor& grad_output, const at::Tensor& u, const at::Tensor& weight,
                                         const at::Tensor& sums, const OptionalTensor& logits,
                                         const OptionalTensor& norm, at::IntArrayRef /*window*/) {
  check_shape("dynamic_routing", "a gradient", grad_output, sums.sym_sizes().slice(1));
  const auto like = [&](const OptionalTensor& input) {
    return input ? u.new_empty_symint(input->sym_sizes()) : u.new_empty({0});
  };
  return {like(u), like(weight), like(logits), like(norm)};
}

TensorPair dynamic_routing_forward(const at::Tensor& u, const at::Tensor& weight, int64_t iterations,
                                   const OptionalTensor& logits, const OptionalTensor& norm, at::IntArrayRef window) {
  static const auto op = find_operator<decltype(dynamic_routing_forward)>("flashcaps::_dynamic_routing_forward");
  return op.call(u, weight, iterations, logits, norm, window);
}

RoutingGradients dynamic_routing_backward(const at::Tensor& grad_output, const at::Tensor& u, const at::Tensor& weight,
                                          const at::Tensor& sums, const OptionalTensor& logits,
                                          const OptionalTensor& norm, at::IntArrayRef window) {
  static const auto op = find_operator<decltype(dynamic_routing_backward)>("flashcaps::_dynamic_routing_backward");
  return op.call(grad_output, u, weight, sums, logits, norm, window);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("_vote_weight_deviation(int children, int parents, int out_dims, bool few) -> float",
              &vote_weight_deviation);
  library.def("_squash(Tensor s) -> Tensor", &squash);
  library.def(
      "_dynamic_routing_forward(Tensor u, Tensor weight, int iterations, Tensor? logits=None, Tensor? norm=None, "
      "int[] window=[]) -> (Tensor, Tensor)");
  library.def(
      "_dynamic_routing_backward(Tensor grad_output, Tensor u, Tensor weight, Tensor sums, Tensor? logits, Tensor? "
      "norm, "
      "int[] window) -> (Tensor, Tensor, Tensor, Tensor)");
  library.impl("_dynamic_routing_forward", c10::kMeta, &empty_routing_outputs);
  library.impl("_dynamic_routing_backward", c10::kMeta, &empty_routing_gradients);
}

}  // namespace flashcaps::ops
