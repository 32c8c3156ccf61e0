// What dynamic routing does to its parents between two passes over the votes. Sixteen threads share a parent's vector.
#pragma once

#include "kernels/cuda/votes.h"
#include "kernels/routing_shape.h"

namespace flashcaps::kernels::cuda {

// A vector of this squared length is multiplied by it.
FLASHCAPS_DEVICE float squash_scale(float norm2) {
  return norm2 / (1 + norm2) / sqrtf(norm2 + static_cast<float>(kSquashEpsilon));
}

// Parents' vectors are "tiled", as votes.h has them, or "dense", [B,K,O].
struct ParentVectors {
  using Shared = NoSharedMemory;
  static constexpr int kBlocksTogether = 2;

  Votes votes;
  int64_t dims;
  int64_t parts;
  const float* partial;  // [parts] tiled, from VoteSums

  int threads() const { return kMostThreads; }
  int64_t blocks() const { return tiles_of(int64_t{votes.parents} * votes.batch * kTileRows, kMostThreads); }
  FLASHCAPS_DEVICE int64_t dense_size() const { return dims * votes.batch * votes.parents; }

  // Calls visit(thread, tiled index, dense index) for each value. That of a value in the padding has no dense index:
  // -1.
  template <class Visit>
  FLASHCAPS_DEVICE void each_value(const Block& block, const Visit& visit) const {
    block.each([&](int thread) {
      const int64_t parent = (int64_t{block.index} * kMostThreads + thread) / kTileRows;
      const int64_t k = parent / votes.batch;
      const int64_t b = parent % votes.batch;
      for (int tile = 0; k < votes.parents && tile < votes.out_tiles; ++tile) {
        const int row = thread % kTileRows;
        const int64_t dim = tile * kTileRows + row;
        visit(thread, 4 * votes.vector_at(k * votes.out_tiles + tile, row / 4, b) + row % 4,
              dim < dims ? (b * votes.parents + k) * dims + dim : -1);
      }
    });
  }

  FLASHCAPS_DEVICE float sum_of_parts(int64_t tiled) const {
    return sum_in_runs(parts, [&](int64_t part) { return partial[4 * part * votes.vector_quads() + tiled]; });
  }
};

struct Squash : ParentVectors {
  float* sums;     // Dense.
  float* output;   // Dense.
  float* earlier;  // Tiled: the sum of the outputs so far.
  bool is_first;

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& /*shared*/) const {
    PerThread<float> norm2{};
    each_value(block, [&](int thread, int64_t tiled, int64_t dense) {
      if (dense < 0) return;
      const float sum = sums[dense] = sum_of_parts(tiled);
      norm2[thread] += sum * sum;
    });
    block.sum_lanes<kTileRows>(norm2);
    each_value(block, [&](int thread, int64_t tiled, int64_t dense) {
      const float value = dense < 0 ? 0 : output[dense] = sums[dense] * squash_scale(norm2[thread]);
      earlier[tiled] = is_first ? value : earlier[tiled] + value;
    });
  }
};

// Gives the two vectors by which iteration `step` adds to the votes' gradient.
struct SquashGradient : ParentVectors {
  const float* sums;  // [R] dense
  int64_t step;
  const float* grad_output;  // Dense, in the last iteration; otherwise null.
  float* grad_earlier;       // Dense. An earlier output's gradient is the sum of `partial` over the later iterations.
  float* grad_sums;          // Tiled.
  float* earlier;            // Tiled: the sum of the outputs before `step`, if there are any.

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& /*shared*/) const {
    const float* own_sums = sums + step * dense_size();
    const float* grad = grad_output != nullptr ? grad_output : grad_earlier;
    PerThread<float[2]> products{};  // Of the sum with itself, and with its output's gradient.
    each_value(block, [&](int thread, int64_t tiled, int64_t dense) {
      if (dense < 0) return;
      grad_earlier[dense] = grad_output != nullptr ? 0 : grad_earlier[dense] + sum_of_parts(tiled);
      products[thread][0] += own_sums[dense] * own_sums[dense];
      products[thread][1] += own_sums[dense] * grad[dense];
    });
    block.sum_lanes<kTileRows>(products);
    each_value(block, [&](int thread, int64_t tiled, int64_t dense) {
      const float norm2 = products[thread][0];
      const float root = 1 / sqrtf(norm2 + static_cast<float>(kSquashEpsilon));
      const float inverse = 1 / (1 + norm2);
      const float scale = squash_scale(norm2);
      const float slope = root * (inverse * inverse - scale * root / 2);  // Of the scale, against norm2.
      grad_sums[tiled] = dense < 0 ? 0 : scale * grad[dense] + 2 * slope * products[thread][1] * own_sums[dense];
    });
    for (int64_t before = 0; before < step; ++before) add_output(block, sums + before * dense_size(), before == 0);
  }

  FLASHCAPS_DEVICE void add_output(const Block& block, const float* of_sums, bool is_first) const {
    PerThread<float> norm2{};
    each_value(block, [&](int thread, int64_t /*tiled*/, int64_t dense) {
      if (dense >= 0) norm2[thread] += of_sums[dense] * of_sums[dense];
    });
    block.sum_lanes<kTileRows>(norm2);
    each_value(block, [&](int thread, int64_t tiled, int64_t dense) {
      const float value = dense < 0 ? 0 : of_sums[dense] * squash_scale(norm2[thread]);
      earlier[tiled] = is_first ? value : earlier[tiled] + value;
    });
  }
};

}  // namespace flashcaps::kernels::cuda
