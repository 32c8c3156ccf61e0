#include <ATen/ATen.h>
#include <torch/library.h>

#include "ops/back_ends.h"
#include "ops/support.h"
#include "ops/votes/votes.h"

namespace flashcaps {

at::Tensor vote_sums(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings) {
  ops::check_votes("vote_sums", u, weight);
  ops::check_shape("vote_sums", "couplings", couplings, {u.sym_size(0), weight.sym_size(1), u.sym_size(1)});
  const auto [type, result_type] = ops::routing_types("vote_sums", {u, weight, couplings});
  const ops::NoAutocast no_autocast;
  const at::Tensor children = u.to(type);
  const ops::VoteContractions votes(children, weight.to(type), ops::is_fused_on_cpu({children, weight, couplings}));
  return votes.sums(votes.to_shares(couplings.to(type))).to(result_type);
}

at::Tensor vote_agreement(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& parents) {
  ops::check_votes("vote_agreement", u, weight);
  ops::check_shape("vote_agreement", "parents", parents, {u.sym_size(0), weight.sym_size(1), weight.sym_size(2)});
  const auto [type, result_type] = ops::routing_types("vote_agreement", {u, weight, parents});
  const ops::NoAutocast no_autocast;
  const at::Tensor children = u.to(type);
  const ops::VoteContractions votes(children, weight.to(type), ops::is_fused_on_cpu({children, weight, parents}));
  return ops::VoteContractions::by_child(votes.agreement(parents.to(type))).to(result_type);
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
