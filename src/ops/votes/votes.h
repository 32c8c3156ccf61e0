// The two contractions of the votes weight · u, from which routing rules are made.
#pragma once

#include "flashcaps/routing.h"
#include "kernels/routing_shape.h"

namespace flashcaps::ops {

// Throws unless u is [B,N,I] and weight [T,K,O,I], where T divides N.
void check_votes(const char* name, const at::Tensor& u, const at::Tensor& weight);
void check_shape(const char* name, const char* argument, const at::Tensor& tensor, c10::SymIntArrayRef expected);

// With a set of matrices for each child, unless sharing pays.
at::Tensor weight_for_kernels(const at::Tensor& u, const at::Tensor& weight);

// -> [B,K,N,O], in whatever order the product leaves them.
at::Tensor cast_votes(const at::Tensor& u, const at::Tensor& weight);

// How many floats of votes the plain form stores for a sample.
c10::SymInt stored_vote_floats(const at::Tensor& u, const at::Tensor& weight);

// Orders the sums by shape. Where children share matrices it forms no vote; elsewhere it takes the fused operators, or
// in plain ATen stores the votes.
//
// A number for each vote is a "share" here, [B,T,K,N/T] without votes and otherwise [B,1,K,N].
class VoteContractions {
 public:
  VoteContractions(const at::Tensor& u, const at::Tensor& weight, bool may_fuse);
  // Of given votes, [B,K,N,O].
  explicit VoteContractions(const at::Tensor& votes) : votes_(votes.contiguous()) {}

  const at::Tensor& stored() const { return votes_; }
  at::Tensor zero_shares() const;

  // Undefined shares are 1/K. -> [B,K,O]
  at::Tensor sums(const at::Tensor& shares) const;
  // parents [B,K,O] -> shares
  at::Tensor agreement(const at::Tensor& parents) const;

  // From and to [B,K,N].
  at::Tensor to_shares(const at::Tensor& by_child) const;
  static at::Tensor by_child(const at::Tensor& shares) { return shares.permute({0, 2, 3, 1}).flatten(2); }

 private:
  at::Tensor u_;
  at::Tensor weight_;
  at::Tensor families_;  // [B,T,N/T,I], if no vote is formed.
  at::Tensor votes_;     // [B,K,N,O], if they are stored.
};

// The fused operators, through the dispatcher, for T = N. The third gives the gradients of u and weight, of the sum of
// coupling × vote · parent.
using TensorPair = std::tuple<at::Tensor, at::Tensor>;
at::Tensor fused_vote_sums(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings);
at::Tensor fused_vote_agreement(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& parents);
TensorPair fused_vote_gradients(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings,
                                const at::Tensor& parents);

// The same on the CUDA kernels, which the host runs for CPU tensors.
decltype(fused_vote_sums) vote_sums_cuda;
decltype(fused_vote_agreement) vote_agreement_cuda;
decltype(fused_vote_gradients) vote_gradients_cuda;

}  // namespace flashcaps::ops
