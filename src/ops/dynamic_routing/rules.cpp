// The public rules for vector capsules: their checks, and the choice between the kernels and the twin.
#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/vote_shape.h"
#include "ops/back_ends.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/in_pieces.h"
#include "ops/support.h"

namespace flashcaps {
namespace ops {
namespace {

at::Tensor twin_in_pieces(const RoutingInputs& inputs) {
  const RoutingInputs call = inputs.unfolded();
  const auto work = [iterations = call.iterations](const std::vector<at::Tensor>& x) {
    return routing_twin({x[0], x[2], iterations, if_defined(x[1]), if_defined(x[3])}).output;
  };
  return in_pieces(work, {call.u, call.logits.value_or(at::Tensor()), call.weight, call.norm.value_or(at::Tensor())}, 2,
                   stored_vote_floats(call.u, call.weight));
}

at::Tensor fused_or_twin(const RoutingInputs& inputs) {
  const std::array all{inputs.u, inputs.weight, inputs.logits.value_or(at::Tensor()),
                       inputs.norm.value_or(at::Tensor())};
  if (!is_fused(all) || inputs.u.sym_numel() == 0 || inputs.weight.sym_numel() == 0) return twin_in_pieces(inputs);
  const bool on_cpu = is_fused_on_cpu(all);
  RoutingInputs call = on_cpu ? inputs : inputs.unfolded();
  if (call.window.empty()) call.weight = weight_for_kernels(call.u, call.weight);
  const bool is_shared = call.window.empty() && call.weight.sym_size(0) != call.u.sym_size(1);
  if (on_cpu ? call.logits && !is_shared : call.logits || call.norm || is_shared)
    return routing_twin(call, false, true).output;
  return std::get<0>(
      dynamic_routing_forward(call.u, call.weight, call.iterations, call.logits, call.norm, call.window));
}

// The output, or else the couplings.
at::Tensor route(const char* name, RoutingInputs inputs, bool gives_couplings) {
  TORCH_CHECK_VALUE(inputs.iterations >= 1, name, ": expected iterations of at least 1, got ", inputs.iterations);
  const auto [type, result_type] =
      routing_types(name, {inputs.u, inputs.weight, inputs.logits.value_or(inputs.u), inputs.norm.value_or(inputs.u)});
  const NoAutocast no_autocast;
  inputs.u = inputs.u.to(type);
  inputs.weight = inputs.weight.to(type);
  for (OptionalTensor* input : {&inputs.logits, &inputs.norm}) {
    if (*input) *input = (*input)->to(type);
  }
  return (gives_couplings ? routing_twin(inputs, true).couplings : fused_or_twin(inputs)).to(result_type);
}

template <bool kCouplings>
at::Tensor route_dynamic(const at::Tensor& u, const at::Tensor& weight, int64_t iterations, const OptionalTensor& mask,
                         const OptionalTensor& logits) {
  constexpr const char* kName = "dynamic_routing";
  check_votes(kName, u, weight);
  RoutingInputs inputs{u, weight, iterations, logits};
  if (logits) {
    if (weight.sym_size(1) == 1 && logits->dim() == 3)
      inputs.weight = weight.expand_symint({-1, logits->sym_size(1), -1, -1});
    check_shape(kName, "logits", *logits, {u.sym_size(0), inputs.weight.sym_size(1), u.sym_size(1)});
  }
  if (!mask) return route(kName, inputs, kCouplings);
  check_shape(kName, "mask", *mask, u.sym_sizes().slice(0, 2));
  TORCH_CHECK_VALUE(mask->scalar_type() == at::kBool && mask->device() == u.device(), kName,
                    ": expected a mask of booleans on u's device, got ", mask->scalar_type(), " on ", mask->device());
  // Padding may hold anything, and its logits are often infinite.
  inputs.u = u.where(mask->unsqueeze(-1), 0);
  if (logits) inputs.logits = logits->where(mask->unsqueeze(1), 0);
  const at::Tensor result = route(kName, inputs, kCouplings);
  return kCouplings ? result * mask->unsqueeze(1) : result;
}

template <bool kCouplings>
at::Tensor route_windows(const at::Tensor& u, const at::Tensor& weight, int64_t iterations, int64_t stride,
                         int64_t padding) {
  TORCH_CHECK_VALUE(stride >= 1 && padding >= 0,
                    "conv_routing: expected a stride of at least 1 and a padding of at least 0, got ", stride, " and ",
                    padding);
  TORCH_CHECK_VALUE(
      u.dim() == 5 && weight.dim() == 6 && weight.size(0) > 0 && weight.size(0) == weight.size(1) &&
          u.sym_size(3) == weight.sym_size(2) && u.sym_size(4) == weight.sym_size(5) &&
          u.sym_size(1) + 2 * padding >= weight.size(0) && u.sym_size(2) + 2 * padding >= weight.size(0),
      "conv_routing: expected u [batch, height, width, types, in_dims], when padded no smaller than weight "
      "[kernel, kernel, types, parents, out_dims, in_dims], got shapes ",
      u.sym_sizes(), " and ", weight.sym_sizes());
  const auto windows = [&](int axis) { return (u.sym_size(axis) + 2 * padding - weight.size(0)) / stride + 1; };
  return route("conv_routing", {u, weight.flatten(0, 2), iterations, {}, {}, {weight.size(0), stride, padding}},
               kCouplings)
      .unflatten_symint(0, {u.sym_size(0), windows(1), windows(2)});
}

template <bool kCouplings>
at::Tensor route_inverted(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& gain, const at::Tensor& bias,
                          int64_t iterations) {
  constexpr const char* kName = "inverted_routing";
  check_votes(kName, u, weight);
  check_shape(kName, "gain", gain, {weight.sym_size(2)});
  check_shape(kName, "bias", bias, {weight.sym_size(2)});
  routing_types(kName, {gain, bias});
  return route(kName, {u, weight, iterations, {}, at::stack({gain, bias})}, kCouplings);
}

}  // namespace

// A child's logits are votes of one dimension.
at::Tensor self_couplings(const at::Tensor& u, const at::Tensor& route, const at::Tensor& bias) {
  const at::Tensor ones = u.new_ones_symint({u.sym_size(0), route.sym_size(1), 1});
  const at::Tensor logits = vote_agreement(u, route.unsqueeze(2), ones);
  if (bias.sym_size(0) == u.sym_size(1)) return (logits + bias.t().contiguous()).softmax(1);
  return (logits + bias.t().repeat_symint({1, u.sym_size(1) / bias.sym_size(0)})).softmax(1);
}

}  // namespace ops

at::Tensor dynamic_routing(const at::Tensor& u, const at::Tensor& weight, int64_t iterations,
                           const std::optional<at::Tensor>& mask, const std::optional<at::Tensor>& logits) {
  return ops::route_dynamic<false>(u, weight, iterations, mask, logits);
}

at::Tensor conv_routing(const at::Tensor& u, const at::Tensor& weight, int64_t iterations, int64_t stride,
                        int64_t padding) {
  return ops::route_windows<false>(u, weight, iterations, stride, padding);
}

at::Tensor inverted_routing(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& gain,
                            const at::Tensor& bias, int64_t iterations) {
  return ops::route_inverted<false>(u, weight, gain, bias, iterations);
}

SelfRouted self_routing(const at::Tensor& u, const at::Tensor& activation, const at::Tensor& weight,
                        const at::Tensor& route, const at::Tensor& bias) {
  constexpr const char* kName = "self_routing";
  using kernels::kLeastMass;
  ops::check_votes(kName, u, weight);
  ops::check_shape(kName, "activation", activation, u.sym_sizes().slice(0, 2));
  // The couplings' layers may be shared as the matrices are.
  const c10::SymInt sets =
      route.dim() == 3 && route.sym_size(0) == weight.sym_size(0) ? weight.sym_size(0) : u.sym_size(1);
  ops::check_shape(kName, "route", route, {sets, weight.sym_size(1), u.sym_size(2)});
  ops::check_shape(kName, "bias", bias, {sets, weight.sym_size(1)});
  const auto [type, result_type] = ops::routing_types(kName, {u, activation, weight, route, bias});
  const ops::NoAutocast no_autocast;
  const at::Tensor children = u.to(type);
  const at::Tensor strengths = activation.to(type);
  const at::Tensor sent = ops::self_couplings(children, route.to(type), bias.to(type)) * strengths.unsqueeze(1);
  const at::Tensor mass = sent.sum(-1);
  return {(vote_sums(children, weight.to(type), sent) / (mass.unsqueeze(-1) + kLeastMass)).to(result_type),
          (mass / (strengths.sum(1, true) + kLeastMass)).to(result_type)};
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  const auto define = [&](const std::string& rule, const std::string& arguments, auto* output, auto* couplings) {
    const std::string signature = "(Tensor u, Tensor weight, " + arguments + ") -> Tensor";
    library.def((rule + "_routing" + signature).c_str(), output);
    library.def(("_" + rule + "_couplings" + signature).c_str(), couplings);
  };
  define("dynamic", "int iterations=3, *, Tensor? mask=None, Tensor? logits=None", &dynamic_routing,
         &ops::route_dynamic<true>);
  define("conv", "int iterations=3, int stride=1, int padding=0", &conv_routing, &ops::route_windows<true>);
  define("inverted", "Tensor gain, Tensor bias, int iterations=2", &inverted_routing, &ops::route_inverted<true>);
  library.def("self_routing(Tensor u, Tensor activation, Tensor weight, Tensor route, Tensor bias) -> (Tensor, Tensor)",
              [](const at::Tensor& u, const at::Tensor& activation, const at::Tensor& weight, const at::Tensor& route,
                 const at::Tensor& bias) {
                const SelfRouted routed = self_routing(u, activation, weight, route, bias);
                return std::tuple{routed.pose, routed.activation};
              });
  library.def("_self_couplings(Tensor u, Tensor route, Tensor bias) -> Tensor", &ops::self_couplings);
}

}  // namespace flashcaps
