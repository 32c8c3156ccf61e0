// Convolution with its bias and activation, on dense channels-last arrays. No size may be zero.
#pragma once

#include "kernels/cpu/support.h"

namespace flashcaps::kernels {

// Only kernels without a backward take the last two.
enum class Activation : uint8_t { kNone, kRelu, kElu, kGelu, kHardSwish };

// Square kernels. Comments abbreviate batch, inputs, outputs and kernel as B, C, O and k.
struct ConvShape {
  int64_t batch;
  int64_t height;
  int64_t width;
  int64_t inputs;
  int64_t outputs;
  int64_t kernel;
  int64_t stride;
  int64_t padding;

  int64_t out_height() const { return (height + 2 * padding - kernel) / stride + 1; }
  int64_t out_width() const { return (width + 2 * padding - kernel) / stride + 1; }
  // Split into stride² phases, a strided convolution is one of stride 1 with this kernel size.
  int64_t taps() const { return ceil_div(kernel, stride); }
};

// An array of fp32 or of bf16.
struct Values {
  void* data = nullptr;
  bool bf16 = false;
};

struct ConvCall {
  ConvShape shape;
  Activation activation;
  Values input;                 // [B,H,W,C]
  Values weight;                // [O,k,k,C], fp32
  Values output;                // [B,OH,OW,O], after the activation: written by a forward, read by a backward
  const float* bias = nullptr;  // [O], optional
};

// In the shapes of what they are gradients of. Only `output` is read; of the others, those that are null are skipped.
struct ConvGradients {
  Values output;
  Values input;
  Values weight;
  float* bias = nullptr;
};

// Fewer multiplications: transform, one matrix product for each plane, transform back. `tile` is one of kTileSizes
// (scheme.h), and no less than shape.taps().
void tiled_conv_forward(const ConvCall& call, int64_t tile, ParallelFor parallel_for);
void tiled_conv_backward(const ConvCall& call, const ConvGradients& grads, int64_t tile, ParallelFor parallel_for);

// For a first layer, whose few channels would not fill a vector: patches times weights, a few rows of pixels at a time.
// It gives no gradient of the input.
void patch_conv_forward(const ConvCall& call, ParallelFor parallel_for);
void patch_conv_backward(const ConvCall& call, const ConvGradients& grads, ParallelFor parallel_for);

// For weights that do not change. The outputs are padded with zeros to a multiple of kPackedColumns.
inline constexpr int64_t kPackedColumns = 16;
struct PackedConvCall {
  ConvShape shape;
  Activation activation;  // None, ReLU or hard swish.
  const float* input;     // [B,H,W,C]
  const float* weight;    // [O / kPackedColumns,k,k,C,kPackedColumns]
  const float* bias;      // [O]
  const float* residual;  // As the output, to which it is added before the activation; optional
  float* output;          // [B,OH,OW,O], not padded
};
void packed_conv_forward(const PackedConvCall& call, ParallelFor parallel_for);

// Each channel has a filter of its own, so the weight is [k,k,C]. All arrays are fp32.
constexpr bool has_depthwise_kernel(int64_t kernel, int64_t stride) {
  return ((kernel == 3 || kernel == 5) && (stride == 1 || stride == 2)) || (kernel == 7 && stride == 1);
}
void depthwise_conv_forward(const ConvCall& call, ParallelFor parallel_for);

}  // namespace flashcaps::kernels
