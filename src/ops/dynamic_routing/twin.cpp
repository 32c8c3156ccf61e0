#include <ATen/ATen.h>

#include <ranges>

#include "ops/dynamic_routing/dynamic_routing.h"

namespace flashcaps::ops {
namespace {

at::Tensor length_of(const at::Tensor& vectors) {
  return above_zero((vectors * vectors).sum(-1, true), kernels::kLengthEpsilon).sqrt();
}

at::Tensor squash_as(kernels::SquashKind kind, const at::Tensor& s) {
  using enum kernels::SquashKind;
  if (kind == kSmoothed) return squash(s);
  const at::Tensor length = length_of(s);
  if (kind == kUnit) return s / length;
  if (kind == kExp) return s * (-(-length).expm1() / length);
  return s * (length / ((kind == kHalf ? 0.5 : 1.0) + length * length));
}

// Of shares, whose children lie along two axes.
at::Tensor couplings_of(at::Tensor logits, const at::Tensor& absent, const kernels::RoutingForm& form) {
  if (form.detach) logits = logits.detach();
  if (!form.over_children && !form.leaky) return logits.softmax(2);
  if (absent.defined()) logits = logits.masked_fill(absent, -1e30);
  const at::Tensor total = form.over_children ? logits.logsumexp({1, 3}, true) : logits.logsumexp({2}, true);
  return (logits - (form.leaky ? at::softplus(total, 1, 40) : total)).exp();
}

}  // namespace

at::Tensor squash(const at::Tensor& s) {
  const at::Tensor norm2 = (s * s).sum(-1, true);
  // Two factors, because the product of the denominators overflows fp32 long before either does.
  return s * (norm2 / (1 + norm2) * above_zero(norm2, kernels::kSquashEpsilon).rsqrt());
}

// With uniform couplings and random votes, a parent's length goes with √(children × dims) / parents, which the
// deviation undoes. But votes that are long agree with their own sum, so that the first iteration decides everything
// and the parents that lose never learn. That sets in beyond as many parents as dimensions, or at once with few
// children; from there the deviation grows only with the root of the parents.
double vote_weight_deviation(int64_t children, int64_t parents, int64_t out_dims, bool few_children) {
  // The deviations that suit CapsNet's shape.
  constexpr double kUsual = 0.05;
  constexpr double kOfFew = 0.03;
  const auto count = static_cast<double>(parents);
  const auto dims = static_cast<double>(out_dims);
  const double growth =
      few_children ? std::sqrt(count / kCapsNetParents) : std::min(count, std::sqrt(count * dims)) / kCapsNetParents;
  return (few_children ? kOfFew : kUsual) * (growth / std::sqrt(dims / kCapsNetDims)) /
         std::sqrt(static_cast<double>(children) / kCapsNetChildren);
}

std::array<c10::SymInt, 3> RoutingInputs::output_shape() const {
  if (!weight.defined()) return {u.sym_size(0) * u.sym_size(1), u.sym_size(2), u.sym_size(4)};
  c10::SymInt samples = u.sym_size(0);
  for (int64_t at = 0; at < std::ssize(window); ++at) samples *= window[at].count(u.sym_size(at + 1));
  return {samples, weight.sym_size(1), weight.sym_size(2)};
}

// Slices, since ONNX has no unfold of a padded map of five axes.
RoutingInputs RoutingInputs::unfolded() const {
  if (window.empty()) return *this;
  std::vector<int64_t> padding(4);
  for (const kernels::WindowAxis& axis : window | std::views::reverse)
    padding.insert(padding.end(), {axis.before, axis.after});
  RoutingInputs rows = *this;
  rows.window.clear();
  rows.u = at::constant_pad_nd(u, padding);
  for (int64_t at = std::ssize(window); at > 0; --at) {
    const kernels::WindowAxis& axis = window[at - 1];
    const c10::SymInt span = rows.u.sym_size(at) - axis.dilation * (axis.kernel - 1);
    std::vector<at::Tensor> taps;
    for (int64_t first = 0; std::ssize(taps) < axis.kernel; first += axis.dilation)
      taps.push_back(rows.u.slice_symint(at, first, span + first, axis.stride));
    rows.u = at::cat(taps, -2);
  }
  rows.u = rows.u.flatten(0, -3);
  return rows;
}

std::vector<at::Tensor> RoutingInputs::tensors() const {
  const at::Tensor none;
  return {u, logits.value_or(none), weight, norm.value_or(none), bias.value_or(none)};
}

RoutingInputs RoutingInputs::with(const std::vector<at::Tensor>& x) const {
  return {x[0], x[2], iterations, if_defined(x[1]), if_defined(x[3]), window, if_defined(x[4]), form, mask};
}

Routed routing_twin(const RoutingInputs& inputs, bool with_couplings, bool may_fuse) {
  const kernels::RoutingForm& form = inputs.form;
  const at::Tensor u = inputs.unfolded().u;
  const VoteContractions votes = !inputs.weight.defined() ? VoteContractions(u.flatten(0, 1))
                                 : form.cosine            ? VoteContractions(cast_votes(u, inputs.weight))
                                                          : VoteContractions(u, inputs.weight, may_fuse);
  const at::Tensor vote_lengths = form.cosine ? votes.to_shares(length_of(votes.stored()).squeeze(-1)) : at::Tensor();
  const at::Tensor absent = inputs.mask ? votes.to_shares(inputs.mask->logical_not().unsqueeze(1)) : at::Tensor();
  // Left undefined while they are zeros whose couplings are 1/K, since such sums are quicker.
  at::Tensor logits = inputs.logits ? votes.to_shares(*inputs.logits) : at::Tensor();
  if (!logits.defined() && (form.over_children || form.leaky || (with_couplings && inputs.iterations == 1)))
    logits = votes.zero_shares();
  for (int64_t step = 1;; ++step) {
    const at::Tensor couplings = logits.defined() ? couplings_of(logits, absent, form) : at::Tensor();
    const at::Tensor sums = inputs.bias ? votes.sums(couplings) + *inputs.bias : votes.sums(couplings);
    const int64_t dims = inputs.norm ? inputs.norm->size(1) : 0;
    const at::Tensor output =
        inputs.norm ? at::layer_norm(sums, {dims}, (*inputs.norm)[0], (*inputs.norm)[1], kernels::kLayerNormEpsilon)
                    : squash_as(form.squash, sums);
    if (step == inputs.iterations)
      return {output, with_couplings ? VoteContractions::by_child(couplings) : at::Tensor()};
    const at::Tensor agreement = form.cosine ? votes.agreement(output / length_of(output)) / vote_lengths
                                             : votes.agreement(inputs.norm ? output / std::sqrt(dims) : output);
    logits = logits.defined() && inputs.accumulates() ? logits + agreement : agreement;
  }
}

}  // namespace flashcaps::ops
