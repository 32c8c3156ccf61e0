// The largest value of each 2×2 window of a channels-last map. A thread takes four channels of one window.
#pragma once

#include "kernels/cuda/bf16.h"

namespace flashcaps::kernels::cuda {

struct MaxPool {
  using Shared = NoSharedMemory;
  static constexpr int kBlocksTogether = 4;

  int count;  // Of the output's quads.
  int quads;  // Of a pixel.
  int height;
  int width;
  int out_height;
  int out_width;
  const Bf16Quad* x;
  const Bf16Quad* grad_output;  // Null in the forward.
  Bf16Quad* result;             // The output, or the gradient of x.

  int threads() const { return kMostThreads; }
  int64_t blocks() const { return tiles_of(count, kMostThreads); }

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& /*shared*/) const {
    block.each([&](int thread) {
      const int output = block.index * kMostThreads + thread;
      if (output < count) pool(output);
    });
  }

  FLASHCAPS_DEVICE void pool(int output) const {
    int image = output;
    const int quad = take_axis(image, quads);
    const int left = 2 * take_axis(image, out_width);
    const int top = 2 * take_axis(image, out_height);
    const auto exists = [&](int corner) { return top + corner / 2 < height && left + corner % 2 < width; };
    const auto place = [&](int corner) {
      return ((int64_t{image} * height + top + corner / 2) * width + left + corner % 2) * quads + quad;
    };
    Quad largest = widened(x[place(0)]);
    int winners[4]{};  // As in PyTorch, the first of equals, and any NaN.
    FLASHCAPS_DEVICE_UNROLL
    for (int corner = 1; corner < 4; ++corner) {
      const Quad values = widened(x[place(exists(corner) ? corner : 0)]);
      for (int j = 0; j < 4; ++j) {
        if (!exists(corner) || !(values.at[j] > largest.at[j] || std::isnan(values.at[j]))) continue;
        largest.at[j] = values.at[j];
        winners[j] = corner;
      }
    }
    if (grad_output == nullptr) {
      result[output] = Bf16Quad::nearest(largest);
      return;
    }
    const Bf16Quad grad = grad_output[output];
    FLASHCAPS_DEVICE_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      Bf16Quad routed;
      for (int j = 0; j < 4; ++j) routed.at[j] = winners[j] == corner ? grad.at[j] : 0;
      if (exists(corner)) result[place(corner)] = routed;
    }
  }
};

}  // namespace flashcaps::kernels::cuda
