// The public rules for vector capsules, with their checks.
#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/vote_shape.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/support.h"

namespace flashcaps {
namespace ops {
namespace {

template <bool kCouplings>
at::Tensor route_dynamic(const at::Tensor& u, const at::Tensor& weight, int64_t iterations, const OptionalTensor& mask,
                         const OptionalTensor& logits, const RoutingVariant& variant) {
  constexpr const char* kName = "dynamic_routing";
  check_votes(kName, u, weight);
  RoutingInputs inputs{u, weight, iterations, logits};
  if (logits) {
    if (weight.sym_size(1) == 1 && logits->dim() == 3)
      inputs.weight = weight.expand_symint({-1, logits->sym_size(1), -1, -1});
    check_shape(kName, "logits", *logits, {u.sym_size(0), inputs.weight.sym_size(1), u.sym_size(1)});
  }
  if (!mask) return route(kName, inputs, variant, kCouplings);
  check_shape(kName, "mask", *mask, u.sym_sizes().slice(0, 2));
  TORCH_CHECK_VALUE(mask->scalar_type() == at::kBool && mask->device() == u.device(), kName,
                    ": expected a mask of booleans on u's device, got ", mask->scalar_type(), " on ", mask->device());
  // Padding may hold anything, and its logits are often infinite.
  inputs.u = u.where(mask->unsqueeze(-1), 0);
  if (logits) inputs.logits = logits->where(mask->unsqueeze(1), 0);
  if (variant.softmax == "children") inputs.mask = mask;
  const at::Tensor result = route(kName, inputs, variant, kCouplings);
  return kCouplings ? result * mask->unsqueeze(1) : result;
}

template <bool kCouplings>
at::Tensor route_given(const at::Tensor& votes, int64_t iterations, const RoutingVariant& variant) {
  TORCH_CHECK_VALUE(votes.dim() >= 4, "route_votes: expected votes [batch, parents, children, dims], got shape ",
                    votes.sym_sizes());
  const at::Tensor by_place = votes.dim() == 4 ? votes.unsqueeze(1) : votes.flatten(1, -4);
  const at::Tensor result = route("route_votes", {by_place, {}, iterations}, variant, kCouplings);
  return votes.dim() == 4 ? result : result.unflatten_symint(0, votes.sym_sizes().slice(0, votes.dim() - 3));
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

// Defines the operator `name`, whose last arguments are the fields of a RoutingVariant.
template <class... Arguments, class Rule>
void define_with_variant(torch::Library& library, const std::string& name, const std::string& arguments,
                         Rule /*rule*/) {
  const std::string schema = name + "(" + arguments +
                             ", str squash='sabour', Tensor? bias=None, str softmax='parents', bool leaky=False, "
                             "str agreement='dot', bool accumulate=True, bool detach=False) -> Tensor";
  library.def(schema.c_str(), [](Arguments... first, std::string squash, const OptionalTensor& bias,
                                 std::string softmax, bool leaky, std::string agreement, bool accumulate, bool detach) {
    return Rule()(first..., RoutingVariant{std::move(squash), bias, std::move(softmax), leaky, std::move(agreement),
                                           accumulate, detach});
  });
}

template <bool kCouplings>
void define_routing(torch::Library& library) {
  using Tensor = const at::Tensor&;
  using Sizes = at::IntArrayRef;
  const auto name = [](const std::string& rule) { return kCouplings ? "_" + rule + "_couplings" : rule + "_routing"; };
  define_with_variant<Tensor, Tensor, int64_t, const OptionalTensor&, const OptionalTensor&>(
      library, name("dynamic"), "Tensor u, Tensor weight, int iterations=3, *, Tensor? mask=None, Tensor? logits=None",
      [](const auto&... all) { return route_dynamic<kCouplings>(all...); });
  define_with_variant<Tensor, Tensor, int64_t, Sizes, Sizes, Sizes, bool, Sizes>(
      library, name("conv"),
      "Tensor u, Tensor weight, int iterations=3, int[1] stride=1, int[1] padding=0, int[1] dilation=1, "
      "bool transposed=False, int[1] output_padding=0, *",
      [](const auto&... all) { return route_windows(kCouplings, all...); });
  define_with_variant<Tensor, int64_t>(library, kCouplings ? "_vote_couplings" : "route_votes",
                                       "Tensor votes, int iterations=3, *",
                                       [](const auto&... all) { return route_given<kCouplings>(all...); });
  library.def(
      (name("inverted") + "(Tensor u, Tensor weight, Tensor gain, Tensor bias, int iterations=2) -> Tensor").c_str(),
      &route_inverted<kCouplings>);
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
                           const std::optional<at::Tensor>& mask, const std::optional<at::Tensor>& logits,
                           const RoutingVariant& variant) {
  return ops::route_dynamic<false>(u, weight, iterations, mask, logits, variant);
}

at::Tensor route_votes(const at::Tensor& votes, int64_t iterations, const RoutingVariant& variant) {
  return ops::route_given<false>(votes, iterations, variant);
}

at::Tensor conv_routing(const at::Tensor& u, const at::Tensor& weight, int64_t iterations, at::IntArrayRef stride,
                        at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                        at::IntArrayRef output_padding, const RoutingVariant& variant) {
  return ops::route_windows(false, u, weight, iterations, stride, padding, dilation, transposed, output_padding,
                            variant);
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
  return {
      (vote_sums(children, weight.to(type), sent) / ops::above_zero(mass.unsqueeze(-1), kLeastMass)).to(result_type),
      (mass / ops::above_zero(strengths.sum(1, true), kLeastMass)).to(result_type)};
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  ops::define_routing<false>(library);
  ops::define_routing<true>(library);
  library.def("self_routing(Tensor u, Tensor activation, Tensor weight, Tensor route, Tensor bias) -> (Tensor, Tensor)",
              [](const at::Tensor& u, const at::Tensor& activation, const at::Tensor& weight, const at::Tensor& route,
                 const at::Tensor& bias) {
                const SelfRouted routed = self_routing(u, activation, weight, route, bias);
                return std::tuple{routed.pose, routed.activation};
              });
  library.def("_self_couplings(Tensor u, Tensor route, Tensor bias) -> Tensor", &ops::self_couplings);
}

}  // namespace flashcaps
