#include <ATen/ATen.h>

#include "ops/dynamic_routing/dynamic_routing.h"

namespace flashcaps::ops {

at::Tensor squash(const at::Tensor& s) {
  const at::Tensor norm2 = (s * s).sum(-1, true);
  // Two factors, because the product of the denominators overflows fp32 long before either does.
  return s * (norm2 / (1 + norm2) * (norm2 + kernels::kSquashEpsilon).rsqrt());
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

// Slices, since ONNX has no unfold of a padded map of five axes.
RoutingInputs RoutingInputs::unfolded() const {
  if (window.empty()) return *this;
  const auto [side, stride, padding] = std::tuple(window[0], window[1], window[2]);
  const at::Tensor padded = at::constant_pad_nd(u, {0, 0, 0, 0, padding, padding, padding, padding});
  const auto shifted = [&](const at::Tensor& map, int64_t axis, int64_t by) {
    return map.slice_symint(axis, by, map.sym_size(axis) - side + 1 + by, stride);
  };
  std::vector<at::Tensor> pixels;
  pixels.reserve(side * side);
  for (int64_t at = 0; at < side * side; ++at) pixels.push_back(shifted(shifted(padded, 1, at / side), 2, at % side));
  return {at::cat(pixels, 3).flatten(0, 2), weight, iterations, logits, norm};
}

Routed routing_twin(const RoutingInputs& inputs, bool with_couplings, bool may_fuse) {
  const at::Tensor u = inputs.unfolded().u;
  const VoteContractions votes(u, inputs.weight, may_fuse);
  const int64_t dims = inputs.weight.size(2);
  at::Tensor logits = inputs.logits ? votes.to_shares(*inputs.logits) : at::Tensor();
  for (int64_t step = 1;; ++step) {
    const at::Tensor couplings = logits.defined() ? logits.softmax(2) : at::Tensor();
    const at::Tensor sums = votes.sums(couplings);
    const at::Tensor output =
        inputs.norm ? at::layer_norm(sums, {dims}, (*inputs.norm)[0], (*inputs.norm)[1], kernels::kLayerNormEpsilon)
                    : squash(sums);
    if (step == inputs.iterations) {
      if (!with_couplings) return {output, {}};
      return {output, couplings.defined()
                          ? VoteContractions::by_child(couplings)
                          : u.new_ones_symint({u.sym_size(0), output.sym_size(1), u.sym_size(1)}) / output.size(1)};
    }
    const at::Tensor agreement = votes.agreement(inputs.norm ? output / std::sqrt(dims) : output);
    logits = logits.defined() && !inputs.norm ? logits + agreement : agreement;
  }
}

}  // namespace flashcaps::ops
