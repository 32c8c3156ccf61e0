#pragma once

#include "kernels/cuda/votes.h"
#include "ops/support.h"
#include "ops/votes/votes.h"

namespace flashcaps::ops {

// The votes of u [B,N,I] and weight [N,K,O,I] for the CUDA kernels, which the host runs for CPU tensors. A number for
// each vote is [N,K,B], and parents' vectors are "tiled", as kernels/cuda/votes.h describes.
class DeviceVotes {
 public:
  DeviceVotes(const at::Tensor& u, const at::Tensor& weight);

  const kernels::cuda::Votes& votes() const { return votes_; }
  at::Tensor empty_numbers(int64_t count) const;
  at::Tensor empty_vectors(int64_t count) const;
  // From and to [B,K,O].
  at::Tensor tiled(const at::Tensor& vectors) const;
  at::Tensor untiled(const at::Tensor& tiles) const;

  // Tiled vectors, which are still to be summed over their first axis. Undefined scales are 1/K.
  at::Tensor partial_sums(const at::Tensor& scales) const;
  // Of u and weight, from the terms of the votes' gradient. If `scales` has fewer than `vectors`, the first are 1/K.
  TensorPair gradients(const at::Tensor& scales, const at::Tensor& vectors) const;

 private:
  NoAutocast no_autocast_;
  int64_t in_dims_;
  int64_t out_dims_;
  at::Tensor u_;
  at::Tensor weight_;
  kernels::cuda::Votes votes_;
};

}  // namespace flashcaps::ops
