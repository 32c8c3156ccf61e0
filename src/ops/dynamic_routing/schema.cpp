#include <ATen/ATen.h>
#include <torch/library.h>

#include "ops/dynamic_routing/fused.h"

namespace flashcaps::ops {
namespace {

// The numbers in kernels::RoutingTrace::softmax, for each sample and parent.
c10::SymInt kept_for_parent(const RoutingInputs& inputs) {
  const auto& [u, weight] = std::tie(inputs.u, inputs.weight);
  if (!weight.defined()) return inputs.form.kept_shares(inputs.iterations) * u.sym_size(3);
  if (inputs.form.over_children) return inputs.iterations * kernels::kSoftmaxFields;
  const bool keeps_couplings = inputs.window.empty() &&
                               kernels::keeping_couplings_pays(weight.sym_size(1), weight.sym_size(3)) &&
                               kernels::sharing_pays(u.sym_size(1), weight.sym_size(0));
  return keeps_couplings ? (inputs.iterations - 1) * (u.sym_size(1) + weight.sym_size(0) * weight.sym_size(3)) : 0;
}

}  // namespace

std::vector<int64_t> window_as_integers(const std::vector<kernels::WindowAxis>& window) {
  std::vector<int64_t> integers;
  for (const auto& [kernel, stride, dilation, before, after] : window)
    integers.insert(integers.end(), {kernel, stride, dilation, before, after});
  return integers;
}

std::vector<kernels::WindowAxis> window_of_integers(at::IntArrayRef integers) {
  std::vector<kernels::WindowAxis> window;
  for (; integers.size() >= 5; integers = integers.slice(5))
    window.push_back({integers[0], integers[1], integers[2], integers[3], integers[4]});
  return window;
}

RoutingOutputs empty_routing_outputs(const RoutingInputs& inputs) {
  const auto [samples, parents, dims] = inputs.output_shape();
  const at::Tensor& u = inputs.u;
  const bool has_votes = !inputs.weight.defined();
  const bool keeps_sums = !has_votes || kernels::keeping_sums_pays(u.sym_size(3));
  return {u.new_empty_symint({samples, parents, dims}),
          u.new_empty_symint({inputs.iterations, keeps_sums ? samples : 0, parents, dims}),
          u.new_empty_symint({samples * parents * kept_for_parent(inputs)})};
}

RoutingGradients empty_routing_gradients(const RoutingInputs& inputs, const at::Tensor& grad_output,
                                         const at::Tensor& /*sums*/, const at::Tensor& /*softmax*/) {
  check_shape("dynamic_routing", "a gradient", grad_output, inputs.output_shape());
  const auto like = [&](const OptionalTensor& input) {
    return input ? inputs.u.new_empty_symint(input->sym_sizes()) : inputs.u.new_empty({0});
  };
  // The gradients of given votes lie as those do.
  return {inputs.weight.defined() ? like(inputs.u) : at::empty_like(inputs.u), like(inputs.logits),
          like(if_defined(inputs.weight)), like(inputs.norm), like(inputs.bias)};
}

RoutingOutputs fused_routing_forward(const RoutingInputs& inputs) {
  static const auto op =
      find_operator<decltype(as_forward_operator<fused_routing_forward>)>("flashcaps::_dynamic_routing_forward");
  return op.call(inputs.u, if_defined(inputs.weight), inputs.iterations, inputs.logits, inputs.norm,
                 window_as_integers(inputs.window), inputs.bias, inputs.form.code());
}

RoutingGradients fused_routing_backward(const RoutingInputs& inputs, const at::Tensor& grad_output,
                                        const at::Tensor& sums, const at::Tensor& softmax) {
  static const auto op =
      find_operator<decltype(as_backward_operator<fused_routing_backward>)>("flashcaps::_dynamic_routing_backward");
  return op.call(grad_output, sums, softmax, inputs.u, if_defined(inputs.weight), inputs.logits, inputs.norm,
                 window_as_integers(inputs.window), inputs.bias, inputs.form.code());
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("_vote_weight_deviation(int children, int parents, int out_dims, bool few) -> float",
              &vote_weight_deviation);
  library.def("_squash(Tensor s) -> Tensor", &squash);
  library.def(
      "_dynamic_routing_forward(Tensor u, Tensor? weight, int iterations, Tensor? logits=None, Tensor? norm=None, "
      "int[] window=[], Tensor? bias=None, int form=0) -> (Tensor, Tensor, Tensor)");
  library.def(
      "_dynamic_routing_backward(Tensor grad_output, Tensor sums, Tensor softmax, Tensor u, Tensor? weight, "
      "Tensor? logits, Tensor? norm, int[] window, Tensor? bias, int form) -> (Tensor, Tensor, Tensor, Tensor, "
      "Tensor)");
}

TORCH_LIBRARY_IMPL(flashcaps, Meta, library) {
  implement_routing<empty_routing_outputs, empty_routing_gradients>(library);
}

}  // namespace flashcaps::ops
