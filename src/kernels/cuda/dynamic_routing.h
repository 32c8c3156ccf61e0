// The parts of dynamic routing that touch the votes, each of which lives only in registers.
//
// Dimensions are padded to tiles of eight, and samples are the last axis. So neighbouring threads read neighbouring
// tiles of their own samples, and the same tile of the weights. Below, I and O count tiles.
#pragma once

#include "kernels/cuda/launch.h"

namespace flashcaps::kernels::cuda {

inline constexpr int kTile = 8;

struct alignas(16) Tile {
  float at[kTile];

  FLASHCAPS_ANYWHERE void add(float scale, const Tile other) {
    for (int j = 0; j < kTile; ++j) at[j] += scale * other.at[j];
  }
  FLASHCAPS_ANYWHERE float dot(const Tile other) const {
    float sum = 0;
    for (int j = 0; j < kTile; ++j) sum += at[j] * other.at[j];
    return sum;
  }
};

struct Votes {
  int64_t batch;
  int64_t children;
  int64_t parents;
  int64_t in_tiles;
  int64_t out_tiles;
  const Tile* u;       // [N,I,B]
  const Tile* weight;  // [N,K,O,I,8]: the rows of a block of a matrix

  FLASHCAPS_ANYWHERE int64_t block(int64_t n, int64_t k, int64_t o, int64_t i) const {
    return (((n * parents + k) * out_tiles + o) * in_tiles + i) * kTile;
  }
  FLASHCAPS_ANYWHERE Tile child(int64_t n, int64_t i, int64_t b) const { return u[(n * in_tiles + i) * batch + b]; }
  FLASHCAPS_ANYWHERE Tile vote(int64_t n, int64_t k, int64_t o, int64_t b) const {
    Tile result{};
    for (int64_t i = 0; i < in_tiles; ++i) {
      const Tile values = child(n, i, b);
      const Tile* rows = weight + block(n, k, o, i);
      for (int j = 0; j < kTile; ++j) result.at[j] += values.dot(rows[j]);
    }
    return result;
  }
};

// Each vote's dot product with a vector of its parent.
struct Agreement {
  Votes votes;
  const Tile* vectors;  // [K,O,B]
  float* products;      // [N,K,B]

  int64_t threads() const { return votes.children * votes.parents * votes.batch; }
  FLASHCAPS_ANYWHERE void operator()(int64_t thread) const {
    int64_t n = thread;
    const int64_t b = take_axis(n, votes.batch);
    const int64_t k = take_axis(n, votes.parents);
    float sum = 0;
    for (int64_t o = 0; o < votes.out_tiles; ++o)
      sum += votes.vote(n, k, o, b).dot(vectors[(k * votes.out_tiles + o) * votes.batch + b]);
    products[thread] = sum;
  }
};

// Each parent's weighted sum of votes, in parts, so that there are threads enough.
struct VoteSums {
  Votes votes;
  const float* scales;  // [N,K,B]
  int64_t parts;
  Tile* sums;  // [parts,K,O,B]

  int64_t threads() const { return parts * votes.parents * votes.out_tiles * votes.batch; }
  FLASHCAPS_ANYWHERE void operator()(int64_t thread) const {
    int64_t part = thread;
    const int64_t b = take_axis(part, votes.batch);
    const int64_t o = take_axis(part, votes.out_tiles);
    const int64_t k = take_axis(part, votes.parents);
    Tile sum{};
    for (int64_t n = part; n < votes.children; n += parts)
      sum.add(scales[(n * votes.parents + k) * votes.batch + b], votes.vote(n, k, o, b));
    sums[thread] = sum;
  }
};

// A vote's gradient is a sum of terms, each a number of its own times a vector of its parent.
struct VoteGradient {
  int64_t terms;
  const float* scales;  // [terms,N,K,B]
  const Tile* vectors;  // [terms,K,O,B]

  FLASHCAPS_ANYWHERE Tile of(const Votes& votes, int64_t n, int64_t k, int64_t o, int64_t b) const {
    Tile sum{};
    for (int64_t term = 0; term < terms; ++term) {
      sum.add(scales[((term * votes.children + n) * votes.parents + k) * votes.batch + b],
              vectors[((term * votes.parents + k) * votes.out_tiles + o) * votes.batch + b]);
    }
    return sum;
  }
};

struct ChildGradient {
  Votes votes;
  VoteGradient gradient;
  Tile* grad_u;  // As u.

  int64_t threads() const { return votes.children * votes.in_tiles * votes.batch; }
  FLASHCAPS_ANYWHERE void operator()(int64_t thread) const {
    int64_t n = thread;
    const int64_t b = take_axis(n, votes.batch);
    const int64_t i = take_axis(n, votes.in_tiles);
    Tile sum{};
    for (int64_t k = 0; k < votes.parents; ++k) {
      for (int64_t o = 0; o < votes.out_tiles; ++o) {
        const Tile of_vote = gradient.of(votes, n, k, o, b);
        const Tile* rows = votes.weight + votes.block(n, k, o, i);
        for (int j = 0; j < kTile; ++j) sum.add(of_vote.at[j], rows[j]);
      }
    }
    grad_u[thread] = sum;
  }
};

// A thread sums one block over every `parts`th sample.
struct MatrixGradient {
  Votes votes;
  VoteGradient gradient;
  int64_t parts;
  Tile* grad_weight;  // [N,K,O,I,parts,8]

  int64_t threads() const { return votes.children * votes.parents * votes.out_tiles * votes.in_tiles * parts; }
  FLASHCAPS_ANYWHERE void operator()(int64_t thread) const {
    int64_t n = thread;
    const int64_t part = take_axis(n, parts);
    const int64_t i = take_axis(n, votes.in_tiles);
    const int64_t o = take_axis(n, votes.out_tiles);
    const int64_t k = take_axis(n, votes.parents);
    Tile rows[kTile]{};
    for (int64_t b = part; b < votes.batch; b += parts) {
      const Tile of_vote = gradient.of(votes, n, k, o, b);
      const Tile values = votes.child(n, i, b);
      for (int j = 0; j < kTile; ++j) rows[j].add(of_vote.at[j], values);
    }
    for (int j = 0; j < kTile; ++j) grad_weight[thread * kTile + j] = rows[j];
  }
};

}  // namespace flashcaps::kernels::cuda
