#include <ATen/ATen.h>

#include "ops/in_pieces.h"
#include "ops/vote_moments/vote_moments.h"

namespace flashcaps::ops {
namespace {

using kernels::kPose;

// [B,H,W,T,D] -> [B,OH,OW,N,D]
at::Tensor windows(const at::Tensor& map, const at::Tensor& weight, int64_t stride) {
  return map.unfold(1, weight.size(0), stride)
      .unfold(2, weight.size(1), stride)
      .permute({0, 1, 2, 5, 6, 3, 4})
      .flatten(3, 5);
}

struct Votes {
  at::Tensor deviation;  // [B,OH,OW,N,16,K], from the centre
  at::Tensor couplings;  // [B,OH,OW,N,1,K]; with `even`, 1 in place of N
};

Votes cast_votes(const at::Tensor& pose, const at::Tensor& weight, const at::Tensor& gaussians,
                 const at::Tensor& coordinates, int64_t stride, bool even) {
  // [N,2] -> [N,4,4,1]
  const at::Tensor shift = at::constant_pad_nd(coordinates.flatten(0, 2).unsqueeze(-1), {3, 0, 0, 2}).unsqueeze(-1);
  const at::Tensor products = at::einsum("byxnij,njlk->byxnilk", {windows(pose, weight, stride).unflatten(-1, {4, 4}),
                                                                  weight.flatten(0, 2).unflatten(1, {4, 4})});
  const std::vector<at::Tensor> parent = (even ? gaussians.detach() : gaussians).unsqueeze(3).split(kPose, -2);
  const at::Tensor deviation = (products + shift).flatten(-3, -2) - parent[0];
  const at::Tensor logits =
      even ? at::zeros_like(parent[2]) : parent[2] - (parent[1] * deviation * deviation).sum(-2, true);
  return {deviation, logits.softmax(-1)};
}

}  // namespace

at::Tensor vote_moments_twin(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                             const at::Tensor& gaussians, const at::Tensor& coordinates, int64_t stride, bool even) {
  const auto [deviation, couplings] = cast_votes(pose, weight, gaussians, coordinates, stride, even);
  const at::Tensor share = couplings * windows(activation.unsqueeze(-1), weight, stride).unsqueeze(-1);
  const at::Tensor weighted = share * deviation;
  return at::cat({weighted.sum(3), (weighted * deviation).sum(3), share.sum(3)}, -2);
}

at::Tensor vote_moments_in_pieces(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                                  const at::Tensor& gaussians, const at::Tensor& coordinates, int64_t stride,
                                  bool even) {
  const auto work = [=](const std::vector<at::Tensor>& x) {
    return vote_moments_twin(x[0], x[1], x[3], x[2], coordinates, stride, even);
  };
  return in_pieces(work, {pose, activation, gaussians, weight}, 3,
                   gaussians.sym_size(1) * gaussians.sym_size(2) * weight.sym_numel());
}

at::Tensor vote_couplings(const at::Tensor& pose, const at::Tensor& weight, const at::Tensor& gaussians,
                          const at::Tensor& coordinates, int64_t stride, bool even) {
  const auto [deviation, couplings] = cast_votes(pose, weight, gaussians, coordinates, stride, even);
  return couplings.expand_as(deviation).select(-2, 0).transpose(-2, -1).contiguous();
}

}  // namespace flashcaps::ops
