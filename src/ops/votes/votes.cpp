#include "ops/votes/votes.h"

#include <ATen/ATen.h>

namespace flashcaps::ops {

void check_votes(const char* name, const at::Tensor& u, const at::Tensor& weight) {
  TORCH_CHECK_VALUE(
      u.dim() == 3 && weight.dim() == 4 && u.sym_size(2) == weight.sym_size(3) &&
          (u.sym_size(1) == weight.sym_size(0) || (weight.sym_size(0) > 0 && u.sym_size(1) % weight.sym_size(0) == 0)),
      name,
      ": expected u [batch, children, in_dims] and weight [sets, parents, out_dims, in_dims], where sets divides "
      "children, got shapes ",
      u.sym_sizes(), " and ", weight.sym_sizes());
}

void check_shape(const char* name, const char* argument, const at::Tensor& tensor, c10::SymIntArrayRef expected) {
  TORCH_CHECK_VALUE(tensor.sym_sizes() == expected, name, ": expected ", argument, " of shape ", expected, ", got ",
                    tensor.sym_sizes());
}

at::Tensor weight_for_kernels(const at::Tensor& u, const at::Tensor& weight) {
  if (u.sym_size(1) == weight.sym_size(0) || kernels::sharing_pays(u.sym_size(1), weight.sym_size(0))) return weight;
  return weight.repeat_symint({u.sym_size(1) / weight.sym_size(0), 1, 1, 1});
}

at::Tensor cast_votes(const at::Tensor& u, const at::Tensor& weight) {
  if (u.sym_size(1) == weight.sym_size(0)) return at::einsum("nkoi,bni->bkno", {weight, u});
  return at::einsum("tkoi,bpti->bptko", {weight, u.unflatten_symint(1, {-1, weight.sym_size(0)})})
      .flatten(1, 2)
      .transpose(1, 2);
}

c10::SymInt stored_vote_floats(const at::Tensor& u, const at::Tensor& weight) {
  if (kernels::sharing_pays(u.sym_size(1), weight.sym_size(0))) return 0;
  return u.sym_size(1) * weight.sym_size(1) * weight.sym_size(2);
}

VoteContractions::VoteContractions(const at::Tensor& u, const at::Tensor& weight, bool may_fuse)
    : u_(u), weight_(weight_for_kernels(u, weight)) {
  if (weight_.sym_size(0) != u.sym_size(1)) {
    families_ = u.unflatten_symint(1, {-1, weight.sym_size(0)}).transpose(1, 2);
  } else if (!may_fuse) {
    votes_ = cast_votes(u, weight_).contiguous();
  }
}

at::Tensor VoteContractions::zero_shares() const {
  return to_shares(votes_.defined() ? votes_.new_zeros_symint(votes_.sym_sizes().slice(0, 3))
                                    : u_.new_zeros_symint({u_.sym_size(0), weight_.sym_size(1), u_.sym_size(1)}));
}

at::Tensor VoteContractions::sums(const at::Tensor& shares) const {
  if (!shares.defined()) {
    if (votes_.defined()) return votes_.sum(2) / votes_.sym_size(1);
    return at::einsum("tkoi,bti->bko", {weight_, families_.defined() ? families_.sum(2) : u_}) / weight_.size(1);
  }
  if (families_.defined()) return at::einsum("tkoi,btki->bko", {weight_, shares.matmul(families_)});
  if (votes_.defined()) return shares.transpose(1, 2).matmul(votes_).squeeze(2);
  return fused_vote_sums(u_, weight_, shares.squeeze(1));
}

at::Tensor VoteContractions::agreement(const at::Tensor& parents) const {
  if (families_.defined()) return at::einsum("tkoi,bko->btki", {weight_, parents}).matmul(families_.mT());
  return (votes_.defined() ? votes_.matmul(parents.unsqueeze(-1)).squeeze(-1)
                           : fused_vote_agreement(u_, weight_, parents))
      .unsqueeze(1);
}

at::Tensor VoteContractions::to_shares(const at::Tensor& by_child) const {
  if (!families_.defined()) return by_child.unsqueeze(1);
  return by_child.unflatten_symint(2, {-1, weight_.sym_size(0)}).permute({0, 3, 1, 2});
}

}  // namespace flashcaps::ops
