// One pass over the children of matrix capsules, which is all of EM and variational routing that touches the votes.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/vote_shape.h"

namespace flashcaps::ops {

// Each child of a window votes pose × weight for each parent, with its coordinates added to the top of the last
// column. With d = vote - centre, it shares its activation between the parents by softmax(bias - Σ sharpness × d²).
// The moments are the sums of share × d, share × d² and share. kernels/vote_shape.h gives the order of the rows.
// With `even`, as in a first iteration, all shares of a child are equal and the centre counts as a constant.
//
// pose [B,H,W,T,16], activation [B,H,W,T], weight [kh,kw,T,16,K], gaussians [B,OH,OW,33,K], coordinates [kh,kw,T,2]
// -> moments [B,OH,OW,33,K]. Differentiable, but for the coordinates.
using VoteMoments = at::Tensor(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                               const at::Tensor& gaussians, const at::Tensor& coordinates, int64_t stride, bool even);

// The definition, in plain ATen. It stores all votes.
VoteMoments vote_moments_twin;
// The same, for a few images at a time.
VoteMoments vote_moments_in_pieces;

// The shares of the children of each window before their activations scale them, [B,OH,OW,K,kh × kw × T].
at::Tensor vote_couplings(const at::Tensor& pose, const at::Tensor& weight, const at::Tensor& gaussians,
                          const at::Tensor& coordinates, int64_t stride, bool even);

// The CPU's fused operators, through the dispatcher. The backward gives the gradients of the first four inputs.
VoteMoments vote_moments_forward;
using VoteGradients = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;
VoteGradients vote_moments_backward(const at::Tensor& grad_moments, const at::Tensor& pose,
                                    const at::Tensor& activation, const at::Tensor& weight, const at::Tensor& gaussians,
                                    const at::Tensor& coordinates, int64_t stride, bool even);

// The checked sizes of a backward and of a forward call.
kernels::VoteShape vote_shape(const at::Tensor& grad_moments, const at::Tensor& pose, const at::Tensor& activation,
                              const at::Tensor& weight, const at::Tensor& gaussians, const at::Tensor& coordinates,
                              int64_t stride, bool even);
kernels::VoteShape vote_shape(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                              const at::Tensor& gaussians, const at::Tensor& coordinates, int64_t stride, bool even);

}  // namespace flashcaps::ops
