// The two contractions of the votes weight · u. A vote lives only in registers.
//
// Matrices are padded to tiles of 16 rows and 8 inputs, and a "column" is one tile of one parent's rows. A warp takes a
// column and 64 samples, two a thread, so that all its threads read the same weights from shared memory. Samples are
// the last axis of what threads read alone: a number for each vote is [N,K,B], and parents' vectors are quads
// [columns,4,B].
#pragma once

#include "kernels/cuda/block.h"

namespace flashcaps::kernels::cuda {

inline constexpr int kTileRows = 16;
inline constexpr int kTileInputs = 8;
inline constexpr int kRowQuads = kTileRows / 4;
inline constexpr int kInputQuads = kTileInputs / 4;
inline constexpr int kTileQuads = kTileRows * kInputQuads;
inline constexpr int kChunk = 4;  // Children in shared memory at a time.
inline constexpr int kOwnSamples = 2;
inline constexpr int kWarpSamples = kOwnSamples * kWarp;
inline constexpr int kLeastWarps = 4;
inline constexpr int kMostWarps = kMostThreads / kWarp;

// Whatever lies past the end of an axis reads as zero.
struct Votes {
  int batch;
  int children;
  int parents;
  int in_tiles;
  int out_tiles;
  const Quad* u;       // [B,N,in_tiles,2]
  const Quad* weight;  // [N,columns,16,in_tiles,2]

  FLASHCAPS_ANYWHERE int columns() const { return parents * out_tiles; }
  FLASHCAPS_ANYWHERE int64_t chunks() const { return tiles_of(children, kChunk); }
  FLASHCAPS_ANYWHERE int64_t vector_quads() const { return int64_t{columns()} * kRowQuads * batch; }
  FLASHCAPS_ANYWHERE int64_t count() const { return int64_t{children} * parents * batch; }

  FLASHCAPS_DEVICE int64_t child_at(int64_t b, int64_t n, int in_tile, int quad) const {
    return ((b * children + n) * in_tiles + in_tile) * kInputQuads + quad;
  }
  // `quad` counts through a tile, row by row.
  FLASHCAPS_DEVICE int64_t weight_at(int64_t n, int64_t column, int in_tile, int quad) const {
    return (((n * columns() + column) * kTileRows + quad / kInputQuads) * in_tiles + in_tile) * kInputQuads +
           quad % kInputQuads;
  }
  FLASHCAPS_DEVICE int64_t vector_at(int64_t column, int quad, int64_t b) const {
    return (column * kRowQuads + quad) * batch + b;
  }
  FLASHCAPS_DEVICE int64_t vote_at(int64_t n, int64_t k, int64_t b) const { return (n * parents + k) * batch + b; }

  FLASHCAPS_DEVICE Quad child(int b, int n, int in_tile, int quad) const {
    return b < batch && n < children ? u[child_at(b, n, in_tile, quad)] : Quad{};
  }
  FLASHCAPS_DEVICE Quad weights(int n, int column, int in_tile, int quad) const {
    return n < children && column < columns() ? weight[weight_at(n, column, in_tile, quad)] : Quad{};
  }
};

// For blocks in which each warp takes one of `count` things: as few idle ones as can be.
inline int threads_for(int64_t count) {
  const auto warps = static_cast<int>(tiles_of(count, tiles_of(count, kMostWarps)));
  return kWarp * (warps < kLeastWarps ? kLeastWarps : warps);
}

// One tile of inputs, for a chunk of children.
struct VoteTiles {
  static constexpr int kSampleQuads = kChunk * kInputQuads;

  Quad u[kWarpSamples][kSampleQuads + 1];  // The odd stride spreads a warp's samples over all banks.
  Quad weight[kMostWarps][kChunk][kTileQuads];

  // `column` is that of the thread's warp.
  FLASHCAPS_DEVICE void load(const Votes& votes, int thread, int threads, int first_sample, int first_child, int column,
                             int in_tile) {
    static_assert(kTileQuads == kWarp);
    FLASHCAPS_DEVICE_UNROLL
    for (int c = 0; c < kChunk; ++c)
      weight[thread / kWarp][c][thread % kWarp] = votes.weights(first_child + c, column, in_tile, thread % kWarp);
    FLASHCAPS_DEVICE_UNROLL
    for (int turn = 0; turn < kWarpSamples * kSampleQuads / (kLeastWarps * kWarp); ++turn) {
      const int sample = (thread + turn * threads) / kSampleQuads;
      const int quad = thread % kSampleQuads;
      if (sample < kWarpSamples)
        u[sample][quad] = votes.child(first_sample + sample, first_child + quad / 2, in_tile, quad % 2);
    }
  }

  FLASHCAPS_DEVICE void read_child(int thread, int c, Quad (&inputs)[kOwnSamples][kInputQuads]) const {
    for (int s = 0; s < kOwnSamples; ++s) {
      for (int quad = 0; quad < kInputQuads; ++quad) inputs[s][quad] = u[s * kWarp + thread % kWarp][2 * c + quad];
    }
  }

  // One row of a child's matrix times its inputs, onto `sum`.
  FLASHCAPS_DEVICE float product(int thread, int c, int row, const Quad (&inputs)[kInputQuads], float sum) const {
    const Quad left = weight[thread / kWarp][c][2 * row];
    const Quad right = weight[thread / kWarp][c][2 * row + 1];
    return right.dot(inputs[1], left.dot(inputs[0], sum));
  }
};

// Each parent's weighted sum of votes. A block sums every `parts`th chunk of children.
struct VoteSums {
  using Shared = VoteTiles;
  static constexpr int kBlocksTogether = 2;

  Votes votes;
  const float* scales;  // [N,K,B]; if null, all are 1/K
  int parts;
  Quad* sums;  // [parts] of parents' vectors

  int threads() const { return threads_for(votes.columns()); }
  int64_t blocks() const {
    return parts * tiles_of(votes.columns(), threads() / kWarp) * tiles_of(votes.batch, kWarpSamples);
  }

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& tiles) const {
    const int warps = block.threads / kWarp;
    int part = block.index;
    const int first_sample = kWarpSamples * take_axis(part, tiles_of(votes.batch, kWarpSamples));
    const int first_column = warps * take_axis(part, tiles_of(votes.columns(), warps));
    const auto sample = [&](int thread, int s) { return first_sample + s * kWarp + thread % kWarp; };
    PerThread<Quad[kOwnSamples][kRowQuads]> totals{};
    PerThread<float[kChunk][kOwnSamples]> own_scales;
    for (int first_child = part * kChunk; first_child < votes.children; first_child += parts * kChunk) {
      for (int in_tile = 0; in_tile < votes.in_tiles; ++in_tile) {
        block.phase([&](int thread) {
          const int column = first_column + thread / kWarp;
          FLASHCAPS_DEVICE_UNROLL
          for (int c = 0; c < kChunk; ++c) {
            for (int s = 0; s < kOwnSamples; ++s)
              own_scales[thread][c][s] = scale(first_child + c, column / votes.out_tiles, sample(thread, s));
          }
          tiles.load(votes, thread, block.threads, first_sample, first_child, column, in_tile);
        });
        block.phase([&](int thread) {
          if (first_column + thread / kWarp < votes.columns())
            add_votes(tiles, thread, own_scales[thread], totals[thread]);
        });
      }
    }
    block.each([&](int thread) {
      const int column = first_column + thread / kWarp;
      FLASHCAPS_DEVICE_UNROLL
      for (int s = 0; s < kOwnSamples; ++s) {
        if (column >= votes.columns() || sample(thread, s) >= votes.batch) continue;
        for (int quad = 0; quad < kRowQuads; ++quad)
          sums[part * votes.vector_quads() + votes.vector_at(column, quad, sample(thread, s))] =
              totals[thread][s][quad];
      }
    });
  }

  FLASHCAPS_DEVICE float scale(int n, int k, int b) const {
    if (scales == nullptr) return 1 / static_cast<float>(votes.parents);
    return n < votes.children && k < votes.parents && b < votes.batch ? scales[votes.vote_at(n, k, b)] : 0;
  }

  static FLASHCAPS_DEVICE void add_votes(const VoteTiles& tiles, int thread, const float (&by)[kChunk][kOwnSamples],
                                         Quad (&totals)[kOwnSamples][kRowQuads]) {
    FLASHCAPS_DEVICE_UNROLL
    for (int c = 0; c < kChunk; ++c) {
      Quad inputs[kOwnSamples][kInputQuads];
      tiles.read_child(thread, c, inputs);
      for (int s = 0; s < kOwnSamples; ++s) {
        for (int i = 0; i < kTileInputs; ++i) inputs[s][i / 4].at[i % 4] *= by[c][s];
      }
      FLASHCAPS_DEVICE_UNROLL
      for (int row = 0; row < kTileRows; ++row) {
        for (int s = 0; s < kOwnSamples; ++s) {
          float& total = totals[s][row / 4].at[row % 4];
          total = tiles.product(thread, c, row, inputs[s], total);
        }
      }
    }
  }
};

// Each vote's dot products with one or two vectors of its parent. A block takes a chunk of children, with all parents.
//
// With `takes_softmax`, the first products are logits and become couplings. The second are then the couplings'
// gradient, and become that of the logits.
template <int kVectors>
struct Agreement {
  static constexpr int kBlocksTogether = 2;
  using Vectors = Quad[kVectors][kOwnSamples][kRowQuads];

  struct Shared : VoteTiles {
    float totals[kChunk][kVectors][kOwnSamples][kMostThreads];  // Each thread's own, for which it has no registers.
  };

  Votes votes;
  const Quad* vectors[kVectors];
  float* products[kVectors];  // [N,K,B]
  bool takes_softmax;

  int threads() const { return threads_for(votes.parents); }
  int64_t blocks() const { return votes.chunks() * tiles_of(votes.batch, kWarpSamples); }

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& tiles) const {
    int chunk = block.index;
    const int first_sample = kWarpSamples * take_axis(chunk, tiles_of(votes.batch, kWarpSamples));
    const int first_child = chunk * kChunk;
    for (int first_parent = 0; first_parent < votes.parents; first_parent += block.threads / kWarp) {
      PerThread<Vectors> own;
      for (int tile = 0; tile < votes.out_tiles * votes.in_tiles; ++tile) {
        block.phase([&](int thread) {
          thread = unhoisted(thread);
          const int column = (first_parent + thread / kWarp) * votes.out_tiles + tile / votes.in_tiles;
          tiles.load(votes, thread, block.threads, first_sample, first_child, column, tile % votes.in_tiles);
          load_vectors(column, first_sample + thread % kWarp, own[thread]);
        });
        block.phase([&](int thread) {
          if (first_parent + thread / kWarp < votes.parents) add_products(tiles, thread, own[thread], tile == 0);
        });
      }
      block.each(
          [&](int thread) { store(tiles, unhoisted(thread), unhoisted(first_child), first_parent, first_sample); });
    }
    if (!takes_softmax) return;
    block.barrier();
    block.each([&](int thread) {
      for (int pair = thread; pair < kChunk * kWarpSamples; pair += block.threads) {
        const int n = first_child + pair / kWarpSamples;
        const int b = first_sample + pair % kWarpSamples;
        if (n < votes.children && b < votes.batch) softmax(votes.vote_at(n, 0, b));
      }
    });
  }

  FLASHCAPS_DEVICE void load_vectors(int column, int first_sample, Vectors& own) const {
    FLASHCAPS_DEVICE_UNROLL
    for (int which = 0; which < kVectors * kOwnSamples; ++which) {
      const int b = first_sample + which / kVectors * kWarp;
      for (int quad = 0; quad < kRowQuads; ++quad) {
        own[which % kVectors][which / kVectors][quad] =
            column < votes.columns() && b < votes.batch ? vectors[which % kVectors][votes.vector_at(column, quad, b)]
                                                        : Quad{};
      }
    }
  }

  static FLASHCAPS_DEVICE void add_products(Shared& tiles, int thread, const Vectors& own, bool is_first) {
    FLASHCAPS_DEVICE_UNROLL
    for (int c = 0; c < kChunk; ++c) {
      Quad inputs[kOwnSamples][kInputQuads];
      tiles.read_child(thread, c, inputs);
      float totals[kVectors][kOwnSamples];
      for (int s = 0; s < kOwnSamples; ++s) {
        for (int v = 0; v < kVectors; ++v) totals[v][s] = is_first ? 0 : tiles.totals[c][v][s][thread];
      }
      FLASHCAPS_DEVICE_UNROLL
      for (int row = 0; row < kTileRows; ++row) {
        for (int s = 0; s < kOwnSamples; ++s) {
          const float vote = tiles.product(thread, c, row, inputs[s], 0);
          for (int v = 0; v < kVectors; ++v) totals[v][s] += vote * own[v][s][row / 4].at[row % 4];
        }
      }
      for (int s = 0; s < kOwnSamples; ++s) {
        for (int v = 0; v < kVectors; ++v) tiles.totals[c][v][s][thread] = totals[v][s];
      }
    }
  }

  FLASHCAPS_DEVICE void store(const Shared& tiles, int thread, int first_child, int first_parent,
                              int first_sample) const {
    const int k = first_parent + thread / kWarp;
    FLASHCAPS_DEVICE_UNROLL
    for (int c = 0; c < kChunk; ++c) {
      for (int s = 0; s < kOwnSamples; ++s) {
        const int b = first_sample + s * kWarp + thread % kWarp;
        if (first_child + c >= votes.children || k >= votes.parents || b >= votes.batch) continue;
        for (int v = 0; v < kVectors; ++v)
          products[v][votes.vote_at(first_child + c, k, b)] = tiles.totals[c][v][s][thread];
      }
    }
  }

  // Over the parents of one child, in place. They are read in runs, so that the loads overlap.
  FLASHCAPS_DEVICE void softmax(int64_t first) const {
    constexpr int kRun = 10;
    float run[kVectors][kRun];
    const auto read_run = [&](int64_t k) {
      FLASHCAPS_DEVICE_UNROLL
      for (int j = 0; j < kRun; ++j) {
        for (int v = 0; v < kVectors; ++v)
          run[v][j] = k + j < votes.parents ? products[v][first + (k + j) * votes.batch] : -FLT_MAX;
      }
    };
    float top = -FLT_MAX;
    float total = 0;
    float weighted = 0;  // Of the second products.
    for (int64_t k = 0; k < votes.parents; k += kRun) {
      read_run(k);
      const float earlier_top = top;
      for (const float logit : run[0]) top = fmaxf(top, logit);
      total *= expf(earlier_top - top);
      weighted *= expf(earlier_top - top);
      FLASHCAPS_DEVICE_UNROLL
      for (int j = 0; j < kRun; ++j) {
        const float power = expf(run[0][j] - top);
        total += power;
        weighted += power * run[kVectors - 1][j];
      }
    }
    const float inverse = 1 / total;
    for (int64_t k = 0; k < votes.parents; k += kRun) {
      if (votes.parents > kRun) read_run(k);
      FLASHCAPS_DEVICE_UNROLL
      for (int j = 0; j < kRun; ++j) {
        if (k + j >= votes.parents) continue;
        const int64_t vote = first + (k + j) * votes.batch;
        const float coupling = products[0][vote] = expf(run[0][j] - top) * inverse;
        if constexpr (kVectors == 2) products[1][vote] = coupling * (run[1][j] - weighted * inverse);
      }
    }
  }
};

}  // namespace flashcaps::kernels::cuda
