// The blocks of a transformer whose weights no longer change, in bf16 on the CUDA kernels.
#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::ops {

// y = x · weightᵀ + bias
struct Affine {
  at::Tensor weight;  // [outputs,inputs]
  at::Tensor bias;    // [outputs]
};

// Each layer norm's weight and bias are folded into the layer after it, and each branch's scale into its last layer.
struct FoldedBlock {
  Affine query_key_value;
  Affine attention_output;
  Affine widening;  // GELU follows it.
  Affine narrowing;
};

class FrozenTransformer {
 public:
  static bool suits(at::Device device, int64_t width);

  // Keeps its own copy of the weights. `epsilon` is that of the layer norms.
  FrozenTransformer(std::vector<FoldedBlock> blocks, int64_t head_dims, double epsilon);

  // fp32 [B,tokens,width] -> the last block's output, standardised, in bf16. The residual stream overwrites the tokens,
  // and stays in fp32 since each block adds little to it.
  at::Tensor operator()(const at::Tensor& tokens) const;

 private:
  std::vector<FoldedBlock> blocks_;
  int64_t head_dims_;
  double epsilon_;
};

}  // namespace flashcaps::ops
