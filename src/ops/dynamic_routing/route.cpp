// From a checked call to the kernels or the twin.
#include <ATen/ATen.h>
#include <c10/util/StringUtil.h>

#include "ops/back_ends.h"
#include "ops/dynamic_routing/fused.h"
#include "ops/in_pieces.h"

namespace flashcaps::ops {
namespace {

int64_t index_of_word(const char* name, const char* argument, const std::string& word,
                      const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, word);
  TORCH_CHECK_VALUE(found != choices.end(), name, ": expected ", argument, " to be one of ", c10::Join(", ", choices),
                    ", got '", word, "'");
  return found - choices.begin();
}

// `rule` is called with the call's windows as rows, and some of its samples at a time.
at::Tensor with_votes_in_pieces(const RoutingInputs& inputs, at::Tensor (*rule)(const RoutingInputs&)) {
  const RoutingInputs call = inputs.unfolded();
  const c10::SymInt floats = call.form.cosine ? call.u.sym_size(1) * call.weight.sym_size(1) * call.weight.sym_size(2)
                                              : stored_vote_floats(call.u, call.weight);
  std::vector<at::Tensor> tensors = call.tensors();
  tensors.insert(tensors.begin() + 1, call.mask.value_or(at::Tensor()));  // It has samples too.
  const auto work = [rule, iterations = call.iterations, form = call.form](std::vector<at::Tensor> x) {
    const RoutingInputs settings{.iterations = iterations, .form = form, .mask = if_defined(x[1])};
    x.erase(x.begin() + 1);
    return rule(settings.with(x));
  };
  return in_pieces(work, tensors, 3, floats);
}

at::Tensor by_twin(const RoutingInputs& inputs) { return routing_twin(inputs).output; }

at::Tensor by_casting_votes(const RoutingInputs& inputs) {
  RoutingInputs given = inputs;
  given.u = cast_votes(inputs.u, inputs.weight).unsqueeze(1);
  given.weight.reset();
  return std::get<0>(fused_routing_forward(given));
}

at::Tensor fused_or_twin(const RoutingInputs& inputs) {
  const std::vector<at::Tensor> all = inputs.tensors();
  const bool on_cpu = is_fused_on_cpu(all);
  if (!inputs.weight.defined()) {
    if (!on_cpu || inputs.u.sym_numel() == 0) return by_twin(inputs);
    RoutingInputs call = inputs;
    if (call.u.sym_stride(-1) != 1) call.u = call.u.contiguous();  // Once, for the backward too.
    return std::get<0>(fused_routing_forward(call));
  }
  if (!is_fused(all) || inputs.u.sym_numel() == 0 || inputs.weight.sym_numel() == 0)
    return with_votes_in_pieces(inputs, by_twin);
  RoutingInputs call = on_cpu ? inputs : inputs.unfolded();
  if (call.window.empty()) call.weight = weight_for_kernels(call.u, call.weight);
  // A cosine needs each vote's length, so sharing cannot spare it the votes. Narrow ones are quicker cast than stored.
  constexpr int64_t kLeastStoredDims = 32;
  bool is_shared = call.window.empty() && call.weight.sym_size(0) != call.u.sym_size(1);
  if (is_shared && on_cpu && call.form.cosine && call.u.sym_size(2) < kLeastStoredDims) {
    call.weight = call.weight.repeat_symint({call.u.sym_size(1) / call.weight.sym_size(0), 1, 1, 1});
    is_shared = false;
  }
  const bool is_plain = !call.logits && !call.norm && !call.bias && call.form == kernels::RoutingForm();
  const bool has_kernel =
      on_cpu ? !call.mask && (is_shared ? !call.form.cosine : !call.logits) : is_plain && !is_shared;
  if (has_kernel) return std::get<0>(fused_routing_forward(call));
  if (!call.form.cosine) return routing_twin(call, false, true).output;
  return with_votes_in_pieces(call, on_cpu && !call.mask && !call.logits ? by_casting_votes : by_twin);
}

}  // namespace

at::Tensor route(const char* name, RoutingInputs inputs, bool gives_couplings) {
  TORCH_CHECK_VALUE(inputs.iterations >= 1, name, ": expected iterations of at least 1, got ", inputs.iterations);
  std::vector<at::Tensor> tensors = inputs.tensors(), present = tensors;
  std::erase_if(present, [](const at::Tensor& tensor) { return !tensor.defined(); });
  const auto [type, result_type] = routing_types(name, present);
  const NoAutocast no_autocast;
  for (at::Tensor& tensor : tensors) {
    if (tensor.defined()) tensor = tensor.to(type);
  }
  inputs = inputs.with(tensors);
  return (gives_couplings ? routing_twin(inputs, true).couplings : fused_or_twin(inputs)).to(result_type);
}

at::Tensor route(const char* name, RoutingInputs inputs, const RoutingVariant& variant, bool gives_couplings) {
  using enum kernels::SquashKind;
  const auto [samples, parents, dims] = inputs.output_shape();
  if (variant.bias) check_shape(name, "bias", *variant.bias, {parents, dims});
  inputs.bias = variant.bias;
  inputs.form = {std::array{kSabour, kHalf, kExp,
                            kUnit}[index_of_word(name, "squash", variant.squash, {"sabour", "half", "exp", "unit"})],
                 index_of_word(name, "softmax", variant.softmax, {"parents", "children"}) == 1,
                 variant.leaky,
                 index_of_word(name, "agreement", variant.agreement, {"dot", "cosine"}) == 1,
                 variant.accumulate,
                 variant.detach};
  if (inputs.weight.defined() && !inputs.bias && inputs.form == kernels::RoutingForm{kSabour}) inputs.form = {};
  return route(name, std::move(inputs), gives_couplings);
}

}  // namespace flashcaps::ops
