// The blocks of a frozen transformer, with every matrix product in integers.
//
// An image's result depends on neither its batch nor the threads, and is the same to the bit on all instruction sets
// that have a fused multiply-add. That matters here, since rounding to integers turns the least difference into one of
// the size of the rounding.
#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/support.h"

namespace flashcaps::kernels {

// A head's dimensions. It divides the inputs and outputs of every layer.
inline constexpr int64_t kHeadDims = 64;

// A linear layer whose weights are rounded to 8 bits, or to as many of 16 as its sums have room for.
struct IntegerLayer {
  // weight [outputs,inputs], bias [outputs]
  IntegerLayer(const float* weight, const float* bias, int64_t inputs, int64_t outputs, bool has_8_bits,
               ParallelFor parallel_for);

  int64_t inputs;
  int64_t outputs;
  float largest;     // Of its integers, and of those of its input.
  bool is_in_bytes;  // Without VNNI, 8 bits are multiplied as 16.
  std::vector<float> bias;
  std::vector<float> balance;  // Multiplies each input, and has divided its weights.
  Scratch panels;
};

// Each of its layer norms only standardises, and each branch is added as it is.
struct IntegerBlock {
  IntegerLayer query_key_value;
  IntegerLayer attention_output;
  IntegerLayer widening;  // GELU follows it.
  IntegerLayer narrowing;
};

struct TransformerCall {
  std::span<const IntegerBlock> blocks;
  float epsilon;  // Of the layer norms.
  int64_t images;
  int64_t tokens;
  const float* input;  // [images,tokens,width]
  // For each block, where its standardised output goes, as [images,tokens,width]; or null.
  std::span<float* const> outputs;
};

void run_transformer(const TransformerCall& call, ParallelFor parallel_for);

}  // namespace flashcaps::kernels
