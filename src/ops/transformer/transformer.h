// The blocks of a transformer whose weights no longer change, in bf16 on the CUDA kernels or in integers on the CPU.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/cpu/transformer/transformer.h"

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

class Bf16Transformer {
 public:
  static bool suits(at::Device device, int64_t width);

  // Keeps its own copy of the weights. `epsilon` is that of the layer norms.
  Bf16Transformer(std::vector<FoldedBlock> blocks, int64_t head_dims, double epsilon);

  // fp32 [B,tokens,width] -> the outputs of the blocks `taps`, standardised, in bf16. Those count from 1, and end with
  // the last. The residual stream overwrites the tokens, and stays in fp32 since each block adds little to it.
  std::vector<at::Tensor> operator()(const at::Tensor& tokens, const std::vector<int64_t>& taps) const;

 private:
  std::vector<FoldedBlock> blocks_;
  int64_t head_dims_;
  double epsilon_;
};

// Its heads have kernels::kHeadDims dimensions.
class IntegerTransformer {
 public:
  IntegerTransformer(bool has_8_bits, double epsilon) : has_8_bits_(has_8_bits), epsilon_(epsilon) {}
  void add(const FoldedBlock& block);

  // As that of Bf16Transformer, but it gives fp32 and leaves the tokens as they are.
  std::vector<at::Tensor> operator()(const at::Tensor& tokens, const std::vector<int64_t>& taps) const;

 private:
  std::vector<kernels::IntegerBlock> blocks_;
  bool has_8_bits_;
  double epsilon_;
};

}  // namespace flashcaps::ops
