#include <ATen/ATen.h>
#include <torch/library.h>

#include "ops/back_ends.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/support.h"

namespace flashcaps {
namespace ops {
namespace {

void check_arguments(const at::Tensor& u, const at::Tensor& weight, int64_t iterations) {
  TORCH_CHECK_VALUE(
      u.dim() == 3 && weight.dim() == 4 && u.sym_size(1) == weight.sym_size(0) && u.sym_size(2) == weight.sym_size(3),
      "dynamic_routing: expected u [batch, children, in_dims] and weight [children, parents, out_dims, "
      "in_dims], got shapes ",
      u.sym_sizes(), " and ", weight.sym_sizes());
  TORCH_CHECK_VALUE(iterations >= 1, "dynamic_routing: expected iterations of at least 1, got ", iterations);
}

at::Tensor couplings(const at::Tensor& u, const at::Tensor& weight, int64_t iterations) {
  check_arguments(u, weight, iterations);
  const auto [type, result_type] = routing_types("dynamic_routing", {u, weight});
  const NoAutocast no_autocast;
  return dynamic_routing_twin(u.to(type), weight.to(type), iterations).couplings.to(result_type);
}

TensorPair routing_forward_meta(const at::Tensor& u, const at::Tensor& weight, int64_t iterations) {
  check_arguments(u, weight, iterations);
  return {u.new_empty_symint({u.sym_size(0), weight.sym_size(1), weight.sym_size(2)}),
          u.new_empty_symint({iterations, u.sym_size(0), weight.sym_size(1), weight.sym_size(2)})};
}

TensorPair routing_backward_meta(const at::Tensor& /*grad_output*/, const at::Tensor& u, const at::Tensor& weight,
                                 const at::Tensor& /*sums*/) {
  return {u.new_empty_symint(u.sym_sizes()), weight.new_empty_symint(weight.sym_sizes())};
}

}  // namespace

kernels::RoutingShape routing_shape(const at::Tensor& u, const at::Tensor& weight, int64_t iterations) {
  check_arguments(u, weight, iterations);
  return {u.size(0), u.size(1), weight.size(1), u.size(2), weight.size(2), iterations};
}

kernels::RoutingShape routing_shape(const at::Tensor& grad_output, const at::Tensor& u, const at::Tensor& weight,
                                    const at::Tensor& sums) {
  const auto shape = routing_shape(u, weight, sums.size(0));
  const std::array output{shape.batch, shape.parents, shape.out_dims};
  TORCH_CHECK_VALUE(grad_output.sizes().equals(output) && sums.sizes().slice(1).equals(output),
                    "dynamic_routing: expected a gradient and sums of ", at::IntArrayRef(output), ", got shapes ",
                    grad_output.sizes(), " and ", sums.sizes());
  return shape;
}

TensorPair dynamic_routing_forward(const at::Tensor& u, const at::Tensor& weight, int64_t iterations) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("flashcaps::_dynamic_routing_forward", "")
                             .typed<decltype(dynamic_routing_forward)>();
  return op.call(u, weight, iterations);
}

TensorPair dynamic_routing_backward(const at::Tensor& grad_output, const at::Tensor& u, const at::Tensor& weight,
                                    const at::Tensor& sums) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("flashcaps::_dynamic_routing_backward", "")
                             .typed<decltype(dynamic_routing_backward)>();
  return op.call(grad_output, u, weight, sums);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("dynamic_routing(Tensor u, Tensor weight, int iterations=3) -> Tensor", &flashcaps::dynamic_routing);
  library.def("_dynamic_couplings(Tensor u, Tensor weight, int iterations) -> Tensor", &couplings);
  library.def("_vote_weight_deviation(int children, int parents, int out_dims, bool few) -> float",
              &vote_weight_deviation);
  library.def("_squash(Tensor s) -> Tensor", &squash);
  library.def("_dynamic_routing_forward(Tensor u, Tensor weight, int iterations) -> (Tensor, Tensor)");
  library.def(
      "_dynamic_routing_backward(Tensor grad_output, Tensor u, Tensor weight, Tensor sums) -> (Tensor, Tensor)");
  library.impl("_dynamic_routing_forward", c10::kMeta, &routing_forward_meta);
  library.impl("_dynamic_routing_backward", c10::kMeta, &routing_backward_meta);
}

}  // namespace ops

at::Tensor dynamic_routing(const at::Tensor& u, const at::Tensor& weight, int64_t iterations) {
  ops::check_arguments(u, weight, iterations);
  const auto [type, result_type] = ops::routing_types("dynamic_routing", {u, weight});
  const ops::NoAutocast no_autocast;
  const at::Tensor children = u.to(type);
  const at::Tensor output = ops::is_fused(children)
                                ? std::get<0>(ops::dynamic_routing_forward(children, weight.to(type), iterations))
                                : ops::dynamic_routing_twin(children, weight.to(type), iterations).output;
  return output.to(result_type);
}

}  // namespace flashcaps
