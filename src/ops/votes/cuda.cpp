#include "ops/votes/cuda.h"

#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cuda/vote_gradients.h"
#include "ops/cuda_launch.h"

namespace flashcaps::ops {
namespace {

namespace cuda = kernels::cuda;
using cuda::Quad;
using kernels::ceil_div;

// Its last two axes, to these multiples.
at::Tensor padded(const at::Tensor& tensor, int64_t rows, int64_t columns) {
  const int64_t more_rows = kernels::round_up(tensor.size(-2), rows) - tensor.size(-2);
  const int64_t more_columns = kernels::round_up(tensor.size(-1), columns) - tensor.size(-1);
  return aligned(more_rows + more_columns == 0 ? tensor : at::constant_pad_nd(tensor, {0, more_columns, 0, more_rows}));
}

// Between [B,K,N] and [N,K,B].
at::Tensor reversed_axes(const at::Tensor& numbers) { return numbers.transpose(0, 2).contiguous(); }

bool has_no_votes(const at::Tensor& u, const at::Tensor& weight) { return u.numel() == 0 || weight.numel() == 0; }

}  // namespace

DeviceVotes::DeviceVotes(const at::Tensor& u, const at::Tensor& weight)
    : in_dims_(weight.size(3)),
      out_dims_(weight.size(2)),
      u_(padded(u, 1, cuda::kTileInputs)),
      weight_(padded(weight, cuda::kTileRows, cuda::kTileInputs)),
      votes_{narrow_count(u.size(0)),
             narrow_count(u.size(1)),
             narrow_count(weight.size(1)),
             static_cast<int>(weight_.size(3) / cuda::kTileInputs),
             static_cast<int>(weight_.size(2) / cuda::kTileRows),
             values_of<Quad>(u_),
             values_of<Quad>(weight_)} {}

at::Tensor DeviceVotes::empty_numbers(int64_t count) const {
  return u_.new_empty({count, votes_.children, votes_.parents, votes_.batch});
}

at::Tensor DeviceVotes::empty_vectors(int64_t count) const {
  return u_.new_empty({count, votes_.columns() * cuda::kRowQuads, votes_.batch, 4});
}

at::Tensor DeviceVotes::tiled(const at::Tensor& vectors) const {
  return padded(vectors, 1, cuda::kTileRows).view({votes_.batch, -1, 4}).transpose(0, 1).contiguous();
}

at::Tensor DeviceVotes::untiled(const at::Tensor& tiles) const {
  return tiles.transpose(0, 1).reshape({votes_.batch, votes_.parents, -1}).narrow(2, 0, out_dims_).contiguous();
}

at::Tensor DeviceVotes::partial_sums(const at::Tensor& scales) const {
  cuda::VoteSums kernel{votes_, values_of(scales), 1};
  kernel.parts = parts_for(votes_.chunks(), kernel.blocks());
  at::Tensor partial = empty_vectors(kernel.parts);
  kernel.sums = values_of<Quad>(partial);
  launch(kernel, u_.device());
  return partial;
}

TensorPair DeviceVotes::gradients(const at::Tensor& scales, const at::Tensor& vectors) const {
  const auto terms = static_cast<int>(vectors.size(0));
  cuda::VoteGradients kernel{
      votes_, terms, terms - static_cast<int>(scales.size(0)), values_of(scales), values_of<Quad>(vectors), 1, 1};
  kernel.sample_parts = parts_for(ceil_div(votes_.batch, kernel.kSamples), kernel.blocks());
  kernel.column_parts = parts_for(votes_.columns(), kernel.blocks());
  const at::Tensor of_u = u_.new_empty({kernel.column_parts, u_.numel()});
  const at::Tensor of_weight = u_.new_empty({kernel.sample_parts, weight_.numel()});
  kernel.grad_u = values_of<Quad>(of_u);
  kernel.grad_weight = values_of<Quad>(of_weight);
  launch(kernel, u_.device());
  return {sum_of_parts(of_u).view(u_.sizes()).narrow(2, 0, in_dims_).contiguous(),
          sum_of_parts(of_weight).view(weight_.sizes()).narrow(2, 0, out_dims_).narrow(3, 0, in_dims_).contiguous()};
}

at::Tensor vote_sums_cuda(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings) {
  if (has_no_votes(u, weight)) return u.new_zeros({u.size(0), weight.size(1), weight.size(2)});
  const DeviceVotes votes(u, weight);
  return votes.untiled(sum_of_parts(votes.partial_sums(reversed_axes(couplings))));
}

at::Tensor vote_agreement_cuda(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& parents) {
  if (has_no_votes(u, weight)) return u.new_zeros({u.size(0), weight.size(1), u.size(1)});
  const DeviceVotes votes(u, weight);
  const at::Tensor vectors = votes.tiled(parents);
  const at::Tensor products = votes.empty_numbers(1);
  launch(cuda::Agreement<1>{votes.votes(), {values_of<Quad>(vectors)}, {values_of(products)}, false}, u.device());
  return reversed_axes(products.squeeze(0));
}

TensorPair vote_gradients_cuda(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings,
                               const at::Tensor& parents) {
  if (has_no_votes(u, weight)) return {u.new_zeros(u.sizes()), u.new_zeros(weight.sizes())};
  const DeviceVotes votes(u, weight);
  return votes.gradients(reversed_axes(couplings).unsqueeze(0), votes.tiled(parents).unsqueeze(0));
}

TORCH_LIBRARY_IMPL(flashcaps, CUDA, library) {
  library.impl("_vote_sums", &vote_sums_cuda);
  library.impl("_vote_agreement", &vote_agreement_cuda);
  library.impl("_vote_gradients", &vote_gradients_cuda);
}

}  // namespace flashcaps::ops
