#include <ATen/ATen.h>

#include "kernels/cuda/residual_norm.h"
#include "ops/back_ends.h"
#include "ops/cuda_launch.h"
#include "ops/transformer/transformer.h"

namespace flashcaps::ops {

using kernels::cuda::Bf16Quad;
using kernels::cuda::ResidualNorm;

bool Bf16Transformer::suits(at::Device device, int64_t width) {
  return runs_cuda_kernels(device) && width % 4 == 0 && width <= ResidualNorm::kWidest;
}

Bf16Transformer::Bf16Transformer(std::vector<FoldedBlock> blocks, int64_t head_dims, double epsilon)
    : blocks_(std::move(blocks)), head_dims_(head_dims), epsilon_(epsilon) {
  for (FoldedBlock& block : blocks_) {
    for (Affine* layer : {&block.query_key_value, &block.attention_output, &block.widening, &block.narrowing})
      *layer = {layer->weight.detach().to(at::kBFloat16), layer->bias.detach().to(at::kBFloat16)};
  }
}

std::vector<at::Tensor> Bf16Transformer::operator()(const at::Tensor& tokens, const std::vector<int64_t>& taps) const {
  const at::Tensor stream = aligned(tokens.detach()).flatten(0, 1);
  const at::Tensor normed = at::empty_like(stream, at::kBFloat16);
  at::Tensor branch;
  const auto join_branch = [&] {
    launch(
        ResidualNorm{stream.size(0), static_cast<int>(stream.size(1) / 4), static_cast<float>(epsilon_),
                     values_of<kernels::cuda::Quad>(stream), values_of<Bf16Quad>(branch), values_of<Bf16Quad>(normed)},
        stream.device());
  };
  const auto apply = [](const Affine& layer, const at::Tensor& x) { return at::linear(x, layer.weight, layer.bias); };
  std::vector<at::Tensor> tapped;
  for (int64_t done = 0; const FoldedBlock& block : blocks_) {
    join_branch();
    if (std::ranges::count(taps, done++) > 0) tapped.push_back(normed.clone().view(tokens.sizes()));
    const at::Tensor heads =  // [3,B,heads,tokens,head_dims]
        apply(block.query_key_value, normed)
            .view({tokens.size(0), tokens.size(1), 3, -1, head_dims_})
            .permute({2, 0, 3, 1, 4});
    const at::Tensor attended = at::scaled_dot_product_attention(heads[0], heads[1], heads[2]);
    branch = apply(block.attention_output, attended.transpose(1, 2).reshape(stream.sizes()));
    join_branch();
    // cuBLAS applies GELU as it stores the product. Its tanh form is nearer to the exact one than bf16 can tell.
    branch = apply(block.narrowing,
                   at::_addmm_activation(block.widening.bias, normed, block.widening.weight.t(), 1, 1, true));
  }
  join_branch();
  tapped.push_back(normed.view(tokens.sizes()));
  return tapped;
}

}  // namespace flashcaps::ops
