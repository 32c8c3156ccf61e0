#include <ATen/ATen.h>
#include <torch/library.h>

#include "ops/back_ends.h"
#include "ops/in_pieces.h"
#include "ops/support.h"
#include "ops/votes/votes.h"

namespace flashcaps {
namespace {

// `factor` is the couplings of the sums, or the parents of the agreement.
template <bool kSums>
at::Tensor contract(const char* name, const at::Tensor& u, const at::Tensor& weight, const at::Tensor& factor) {
  const auto [type, result_type] = ops::routing_types(name, {u, weight, factor});
  const ops::NoAutocast no_autocast;
  const std::vector inputs{u.to(type), factor.to(type), weight.to(type)};
  const bool is_fused = ops::is_fused(inputs);
  const auto work = [is_fused](const std::vector<at::Tensor>& x) {
    const ops::VoteContractions votes(x[0], x[2], is_fused);
    return kSums ? votes.sums(votes.to_shares(x[1])) : ops::VoteContractions::by_child(votes.agreement(x[1]));
  };
  return ops::in_pieces(work, inputs, 2, is_fused ? 0 : ops::stored_vote_floats(u, weight)).to(result_type);
}

}  // namespace

at::Tensor vote_sums(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings) {
  ops::check_votes("vote_sums", u, weight);
  ops::check_shape("vote_sums", "couplings", couplings, {u.sym_size(0), weight.sym_size(1), u.sym_size(1)});
  return contract<true>("vote_sums", u, weight, couplings);
}

at::Tensor vote_agreement(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& parents) {
  ops::check_votes("vote_agreement", u, weight);
  ops::check_shape("vote_agreement", "parents", parents, {u.sym_size(0), weight.sym_size(1), weight.sym_size(2)});
  return contract<false>("vote_agreement", u, weight, parents);
}

namespace ops {

at::Tensor fused_vote_sums(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings) {
  static const auto op = find_operator<decltype(fused_vote_sums)>("flashcaps::_vote_sums");
  return op.call(u, weight, couplings);
}

at::Tensor fused_vote_agreement(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& parents) {
  static const auto op = find_operator<decltype(fused_vote_agreement)>("flashcaps::_vote_agreement");
  return op.call(u, weight, parents);
}

TensorPair fused_vote_gradients(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings,
                                const at::Tensor& parents) {
  static const auto op = find_operator<decltype(fused_vote_gradients)>("flashcaps::_vote_gradients");
  return op.call(u, weight, couplings, parents);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  using Input = const at::Tensor&;
  library.def("vote_sums(Tensor u, Tensor weight, Tensor couplings) -> Tensor", &vote_sums);
  library.def("vote_agreement(Tensor u, Tensor weight, Tensor parents) -> Tensor", &vote_agreement);
  library.def("_vote_sums(Tensor u, Tensor weight, Tensor couplings) -> Tensor");
  library.def("_vote_agreement(Tensor u, Tensor weight, Tensor parents) -> Tensor");
  library.def("_vote_gradients(Tensor u, Tensor weight, Tensor couplings, Tensor parents) -> (Tensor, Tensor)");
  library.impl("_vote_sums", c10::kMeta, [](Input u, Input weight, Input) {
    return u.new_empty_symint({u.sym_size(0), weight.sym_size(1), weight.sym_size(2)});
  });
  library.impl("_vote_agreement", c10::kMeta, [](Input u, Input weight, Input) {
    return u.new_empty_symint({u.sym_size(0), weight.sym_size(1), u.sym_size(1)});
  });
  library.impl("_vote_gradients", c10::kMeta, [](Input u, Input weight, Input, Input) {
    return TensorPair{u.new_empty_symint(u.sym_sizes()), weight.new_empty_symint(weight.sym_sizes())};
  });
}

}  // namespace ops
}  // namespace flashcaps
