// From the gradient of the votes, which lives only in shared memory, to those of u and of the weights.
#pragma once

#include "kernels/cuda/votes.h"

namespace flashcaps::kernels::cuda {

// A block takes one tile of inputs of a chunk of children, and goes through tiles of samples and through columns. With
// few children there would be few blocks, so both may be shared out, which leaves partial sums.
struct VoteGradients {
  static constexpr int kBlocksTogether = 2;
  static constexpr int kSamples = 128;
  // Two threads have a sample, each with half of a column's rows.
  static constexpr int kOwnQuads = kRowQuads * kSamples / kMostThreads;
  // So many threads share the samples for each 4×4 piece of a weight's gradient.
  static constexpr int kLanes = kMostThreads / (kChunk * kRowQuads * kInputQuads);

  struct Shared {
    Quad of_votes[kChunk][kRowQuads][kSamples];
    Quad u[kChunk][kInputQuads][kSamples + 1];
    Quad weight[kChunk][kTileQuads];
  };

  Votes votes;
  // A vote's gradient is a sum of terms, each a number of its own times a vector of its parent.
  int terms;
  int even_terms;       // The first so many have the number 1/K.
  const float* scales;  // [terms - even_terms,N,K,B]
  const Quad* vectors;  // [terms] of parents' vectors
  int sample_parts;
  int column_parts;
  Quad* grad_u;       // [column_parts] of u's shape
  Quad* grad_weight;  // [sample_parts] of the weight's

  int threads() const { return kMostThreads; }
  int64_t blocks() const { return votes.chunks() * votes.in_tiles * sample_parts * column_parts; }

  // What a block is at.
  struct Place {
    int first_child;
    int in_tile;
    int sample_part;
    int column_part;
    int first_sample;
  };

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& shared) const {
    int chunk = block.index;
    Place place{};
    place.in_tile = take_axis(chunk, votes.in_tiles);
    place.sample_part = take_axis(chunk, sample_parts);
    place.column_part = take_axis(chunk, column_parts);
    place.first_child = chunk * kChunk;
    for (place.first_sample = place.sample_part * kSamples; place.first_sample < votes.batch;
         place.first_sample += sample_parts * kSamples) {
      PerThread<Quad[kChunk][kInputQuads]> of_children{};
      block.each([&](int thread) { load_children(shared, place, thread); });
      for (int column = place.column_part; column < votes.columns(); column += column_parts) {
        block.phase([&](int thread) { load_column(shared, place, column, thread); });
        block.each([&](int thread) { add_to_children(shared, thread, of_children[thread]); });
        store_weights(block, shared, place, column);
        block.barrier();
      }
      store_children(block, shared, place, of_children);
    }
  }

  FLASHCAPS_DEVICE void load_children(Shared& shared, const Place& place, int thread) const {
    constexpr int kQuads = kChunk * kInputQuads;
    const int c = thread % kQuads / kInputQuads;
    const int quad = thread % kInputQuads;
    FLASHCAPS_DEVICE_UNROLL
    for (int first = 0; first < kSamples; first += kMostThreads / kQuads) {
      const int sample = first + thread / kQuads;
      shared.u[c][quad][sample] = votes.child(place.first_sample + sample, place.first_child + c, place.in_tile, quad);
    }
  }

  FLASHCAPS_DEVICE void load_column(Shared& shared, const Place& place, int column, int thread) const {
    if (thread < kChunk * kTileQuads) {
      shared.weight[thread / kTileQuads][thread % kTileQuads] =
          votes.weights(place.first_child + thread / kTileQuads, column, place.in_tile, thread % kTileQuads);
    }
    const int b = place.first_sample + thread % kSamples;
    const int first_quad = thread / kSamples * kOwnQuads;
    const int64_t first_vote = votes.vote_at(place.first_child, column / votes.out_tiles, b);
    Quad sums[kChunk][kOwnQuads]{};
    for (int term = 0; b < votes.batch && term < terms; ++term) {
      Quad vector[kOwnQuads];
      for (int quad = 0; quad < kOwnQuads; ++quad)
        vector[quad] = vectors[term * votes.vector_quads() + votes.vector_at(column, first_quad + quad, b)];
      FLASHCAPS_DEVICE_UNROLL
      for (int c = 0; c < kChunk; ++c) {
        const float scale = term < even_terms || place.first_child + c >= votes.children
                                ? 1 / static_cast<float>(votes.parents)
                                : scales[(term - even_terms) * votes.count() + first_vote + votes.vote_at(c, 0, 0)];
        for (int quad = 0; quad < kOwnQuads; ++quad) sums[c][quad].add(scale, vector[quad]);
      }
    }
    FLASHCAPS_DEVICE_UNROLL
    for (int c = 0; c < kChunk; ++c) {
      for (int quad = 0; quad < kOwnQuads; ++quad)
        shared.of_votes[c][first_quad + quad][thread % kSamples] = sums[c][quad];
    }
  }

  static FLASHCAPS_DEVICE void add_to_children(const Shared& shared, int thread, Quad (&sums)[kChunk][kInputQuads]) {
    FLASHCAPS_DEVICE_UNROLL
    for (int c = 0; c < kChunk; ++c) {
      FLASHCAPS_DEVICE_UNROLL
      for (int own = 0; own < kOwnQuads; ++own) {
        const int row_quad = thread / kSamples * kOwnQuads + own;
        const Quad of_vote = shared.of_votes[c][row_quad][thread % kSamples];
        FLASHCAPS_DEVICE_UNROLL
        for (int j = 0; j < 4 * kInputQuads; ++j) {
          const Quad weights = shared.weight[c][4 * kInputQuads * row_quad + j];
          sums[c][j % kInputQuads].add(of_vote.at[j / kInputQuads], weights);
        }
      }
    }
  }

  FLASHCAPS_DEVICE void store_weights(const Block& block, const Shared& shared, const Place& place, int column) const {
    const auto input_quad = [](int thread) { return thread / kLanes % kInputQuads; };
    const auto row_quad = [](int thread) { return thread / (kLanes * kInputQuads) % kRowQuads; };
    const auto child = [](int thread) { return thread / (kLanes * kInputQuads * kRowQuads); };
    PerThread<Quad[4]> rows{};
    block.each([&](int thread) {
      FLASHCAPS_DEVICE_UNROLL
      for (int first = 0; first < kSamples; first += kLanes) {
        const Quad of_vote = shared.of_votes[child(thread)][row_quad(thread)][first + thread % kLanes];
        const Quad inputs = shared.u[child(thread)][input_quad(thread)][first + thread % kLanes];
        for (int row = 0; row < 4; ++row) rows[thread][row].add(of_vote.at[row], inputs);
      }
    });
    block.sum_lanes<kLanes>(rows);
    block.each([&](int thread) {
      const int n = place.first_child + child(thread);
      if (thread % kLanes >= 4 || n >= votes.children) return;
      Quad sum{};
      FLASHCAPS_DEVICE_UNROLL
      for (int row = 0; row < 4; ++row) {
        if (row == thread % kLanes) sum = rows[thread][row];
      }
      const int quad = (4 * row_quad(thread) + thread % kLanes) * kInputQuads + input_quad(thread);
      Quad& stored = grad_weight[votes.weight_at(place.sample_part * votes.children + n, column, place.in_tile, quad)];
      if (place.first_sample >= sample_parts * kSamples) sum.add(1, Quad(stored));
      stored = sum;
    });
  }

  // The two halves of each sample meet in shared memory.
  FLASHCAPS_DEVICE void store_children(const Block& block, Shared& shared, const Place& place,
                                       PerThread<Quad[kChunk][kInputQuads]>& sums) const {
    block.phase([&](int thread) {
      FLASHCAPS_DEVICE_UNROLL
      for (int c = 0; c < kChunk; ++c) {
        for (int quad = 0; quad < kInputQuads; ++quad)
          shared.of_votes[c][thread / kSamples * kInputQuads + quad][thread % kSamples] = sums[thread][c][quad];
      }
    });
    block.phase([&](int thread) {
      const int b = place.first_sample + thread / kInputQuads;
      const int quad = thread % kInputQuads;
      for (int c = 0; c < kChunk && place.first_child + c < votes.children && b < votes.batch; ++c) {
        Quad sum = shared.of_votes[c][quad][thread / kInputQuads];
        sum.add(1, shared.of_votes[c][kInputQuads + quad][thread / kInputQuads]);
        grad_u[votes.child_at(place.column_part * votes.batch + b, place.first_child + c, place.in_tile, quad)] = sum;
      }
    });
  }
};

}  // namespace flashcaps::kernels::cuda
