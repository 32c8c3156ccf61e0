// A transformer's step between two branches: one's result joins the residual stream, and the stream, standardised, is
// the next one's input. A warp keeps a token in its registers, so that memory is passed once.
#pragma once

#include "kernels/cuda/bf16.h"

namespace flashcaps::kernels::cuda {

struct ResidualNorm {
  using Shared = NoSharedMemory;
  static constexpr int kBlocksTogether = 4;
  static constexpr int kOwnQuads = 8;
  static constexpr int kWidest = 4 * kOwnQuads * kWarp;

  int64_t tokens;
  int quads;  // Of a token.
  float epsilon;
  Quad* stream;
  const Bf16Quad* branch;  // May be null.
  Bf16Quad* standardised;

  int threads() const { return kMostThreads; }
  int64_t blocks() const { return tiles_of(tokens * kWarp, kMostThreads); }

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& /*shared*/) const {
    const auto width = static_cast<float>(4 * quads);
    PerThread<Quad[kOwnQuads]> values;
    const auto each_quad = [&](const auto& visit) {
      block.each([&](int thread) {
        // From the last token back, since the product before this left those in the cache, and the next starts with the
        // first.
        const int64_t token = tokens - 1 - (int64_t{block.index} * kMostThreads + thread) / kWarp;
        FLASHCAPS_DEVICE_UNROLL
        for (int own = 0; own < kOwnQuads; ++own) {
          const int quad = own * kWarp + thread % kWarp;
          if (token >= 0 && quad < quads) visit(thread, token * quads + quad, values[thread][own]);
        }
      });
    };
    PerThread<float> sums{};
    each_quad([&](int thread, int64_t index, Quad& value) {
      value = stream[index];
      if (branch != nullptr) value.add(1, widened(branch[index]));
      for (const float one : value.at) sums[thread] += one;
    });
    block.sum_lanes<kWarp>(sums);
    PerThread<float> squares{};
    each_quad([&](int thread, int64_t index, Quad& value) {
      if (branch != nullptr) stream[index] = value;
      for (float& one : value.at) one -= sums[thread] / width;
      squares[thread] = value.dot(value, squares[thread]);
    });
    block.sum_lanes<kWarp>(squares);
    block.each([&](int thread) { squares[thread] = 1 / sqrtf(squares[thread] / width + epsilon); });
    each_quad([&](int thread, int64_t index, const Quad& value) {
      Quad scaled{};
      scaled.add(squares[thread], value);
      standardised[index] = Bf16Quad::nearest(scaled);
    });
  }
};

}  // namespace flashcaps::kernels::cuda
