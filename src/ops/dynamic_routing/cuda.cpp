// Kernels make the passes over the votes; softmax and squash, on far fewer values, are ATen's.
#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cuda/dynamic_routing.h"
#include "ops/cuda_launch.h"
#include "ops/dynamic_routing/dynamic_routing.h"

namespace flashcaps::ops {
namespace {

namespace cuda = kernels::cuda;
using cuda::kTile;
using cuda::Tile;

int64_t padding_of(int64_t dims) { return kernels::round_up(dims, kTile) - dims; }

// [B,count,dims] -> [count,tiles,B,8], and back.
at::Tensor tiled(const at::Tensor& vectors) {
  return at::constant_pad_nd(vectors, {0, padding_of(vectors.size(2))})
      .unflatten(2, {-1, kTile})
      .permute({1, 2, 0, 3})
      .contiguous();
}
at::Tensor untiled(const at::Tensor& tiles, int64_t dims) {
  return tiles.permute({2, 0, 1, 3}).flatten(2).narrow(2, 0, dims).contiguous();
}

// The gradient of squash() at s.
at::Tensor through_squash(const at::Tensor& grad, const at::Tensor& s) {
  const at::Tensor norm2 = (s * s).sum(-1, true);
  const at::Tensor root = (norm2 + kernels::kSquashEpsilon).rsqrt();
  const at::Tensor inverse = (1 + norm2).reciprocal();
  const at::Tensor scale = norm2 * inverse * root;
  const at::Tensor slope = root * (inverse * inverse - 0.5 * scale * root);  // Of the scale, against norm2.
  return scale * grad + 2 * slope * (s * grad).sum(-1, true) * s;
}

// Parents' vectors are [B,K,O], and a number for each vote is [N,K,B].
class Passes {
 public:
  Passes(const kernels::RoutingShape& shape, const at::Tensor& u, const at::Tensor& weight)
      : shape_(shape),
        u_(tiled(u)),
        weight_(at::constant_pad_nd(weight, {0, padding_of(shape.in_dims), 0, padding_of(shape.out_dims)})
                    .unflatten(3, {-1, kTile})
                    .unflatten(2, {-1, kTile})
                    .transpose(3, 4)
                    .contiguous()),
        votes_{shape.batch,     shape.children,      shape.parents,           weight_.size(3),
               weight_.size(2), values_of<Tile>(u_), values_of<Tile>(weight_)} {}

  at::Tensor agreement(const at::Tensor& vectors) const {
    const at::Tensor tiles = tiled(vectors);
    at::Tensor products = u_.new_empty({shape_.children, shape_.parents, shape_.batch});
    launch(cuda::Agreement{votes_, values_of<Tile>(tiles), values_of(products)}, u_.device());
    return products;
  }

  // A logit is its vote's product with the sum of the earlier outputs, which is undefined at first.
  at::Tensor couplings(const at::Tensor& earlier) const {
    if (earlier.defined()) return agreement(earlier).softmax(1);
    return u_.new_full({shape_.children, shape_.parents, shape_.batch}, 1.0 / static_cast<double>(shape_.parents));
  }

  at::Tensor sums(const at::Tensor& scales) const {
    const at::Tensor dense = scales.contiguous();
    const int64_t parts = parts_for(shape_.children, shape_.parents * votes_.out_tiles * shape_.batch);
    const at::Tensor partial = u_.new_empty({parts, shape_.parents, votes_.out_tiles, shape_.batch, kTile});
    launch(cuda::VoteSums{votes_, values_of(dense), parts, values_of<Tile>(partial)}, u_.device());
    return untiled(partial.sum(0), shape_.out_dims);
  }

  // Of u and weight. scales [terms,N,K,B], vectors [terms,B,K,O]
  TensorPair gradients(const at::Tensor& scales, const at::Tensor& vectors) const {
    const at::Tensor tiles = tiled(vectors.transpose(0, 1).flatten(1, 2));
    const cuda::VoteGradient gradient{scales.size(0), values_of(scales), values_of<Tile>(tiles)};
    const at::Tensor grad_u = u_.new_empty(u_.sizes());
    launch(cuda::ChildGradient{votes_, gradient, values_of<Tile>(grad_u)}, u_.device());
    const int64_t blocks = weight_.numel() / kTile / kTile;
    const int64_t parts = parts_for(shape_.batch, blocks);
    const at::Tensor partial = u_.new_empty({blocks, parts, kTile, kTile});
    launch(cuda::MatrixGradient{votes_, gradient, parts, values_of<Tile>(partial)}, u_.device());
    const at::Tensor padded = partial.sum(1).view(weight_.sizes()).transpose(3, 4).flatten(4).flatten(2, 3);
    return {untiled(grad_u, shape_.in_dims),
            padded.narrow(2, 0, shape_.out_dims).narrow(3, 0, shape_.in_dims).contiguous()};
  }

 private:
  NoAutocast no_autocast_;
  kernels::RoutingShape shape_;
  at::Tensor u_;
  at::Tensor weight_;
  cuda::Votes votes_;
};

}  // namespace

TensorPair dynamic_routing_forward_cuda(const at::Tensor& u, const at::Tensor& weight, int64_t iterations,
                                        const OptionalTensor& logits, const OptionalTensor& norm,
                                        at::IntArrayRef window) {
  const at::Tensor sums = std::get<1>(empty_routing_outputs(u, weight, iterations, logits, norm, window));
  const Passes passes(routing_shape(u, weight, sums), u, weight);
  at::Tensor earlier;
  for (int64_t step = 0;; ++step) {
    const at::Tensor output = squash(sums[step].copy_(passes.sums(passes.couplings(earlier))));
    if (step + 1 == iterations) return {output, sums};
    earlier = earlier.defined() ? earlier + output : output;
  }
}

RoutingGradients dynamic_routing_backward_cuda(const at::Tensor& grad_output, const at::Tensor& u,
                                               const at::Tensor& weight, const at::Tensor& sums,
                                               const OptionalTensor& /*logits*/, const OptionalTensor& /*norm*/,
                                               at::IntArrayRef /*window*/) {
  const auto shape = routing_shape(u, weight, sums);
  const Passes passes(shape, u, weight);
  const at::Tensor totals = squash(sums).cumsum(0);
  // An iteration gives the votes' gradient a term through its sums, and one through any logits.
  const int64_t terms = 2 * shape.iterations - 1;
  const at::Tensor scales = u.new_empty({terms, shape.children, shape.parents, shape.batch});
  const at::Tensor vectors = u.new_empty({terms, shape.batch, shape.parents, shape.out_dims});
  at::Tensor grad_earlier = at::zeros_like(grad_output);
  for (int64_t step = shape.iterations - 1; step >= 0; --step) {
    const at::Tensor earlier = step > 0 ? totals[step - 1] : at::Tensor();
    const at::Tensor couplings = scales[2 * step].copy_(passes.couplings(earlier));
    const at::Tensor grad_sums =
        vectors[2 * step].copy_(through_squash(step + 1 == shape.iterations ? grad_output : grad_earlier, sums[step]));
    if (step == 0) break;
    const at::Tensor grad_logits =
        scales[2 * step - 1].copy_(at::_softmax_backward_data(passes.agreement(grad_sums), couplings, 1, at::kFloat));
    vectors[2 * step - 1].copy_(earlier);
    grad_earlier += passes.sums(grad_logits);
  }
  return std::tuple_cat(passes.gradients(scales, vectors), std::tuple(u.new_empty({0}), u.new_empty({0})));
}

TORCH_LIBRARY_IMPL(flashcaps, CUDA, library) {
  library.impl("_dynamic_routing_forward", &dynamic_routing_forward_cuda);
  library.impl("_dynamic_routing_backward", &dynamic_routing_backward_cuda);
}

}  // namespace flashcaps::ops
