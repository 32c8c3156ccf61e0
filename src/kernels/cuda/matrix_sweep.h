// One pass of EM or variational routing over the votes, or its backward. ops/vote_moments defines the arithmetic.
//
// A thread keeps one parent of one window in its registers, and goes through some of the children, whose weights all
// of the block's windows read from shared memory. A window's parents are kWidth neighbouring threads, which take the
// softmax between them. More parents than that go in groups, and a first sweep then finds the softmax's denominators.
#pragma once

#include "kernels/cuda/matrix_windows.h"

namespace flashcaps::kernels::cuda {

// Of one child, over the parents so far.
struct alignas(16) SoftmaxSums {
  float top = -FLT_MAX;  // The largest logit.
  float total = 0;       // Of exp(logit - top).
  float weighted = 0;    // Of that times the gradient of the share.
};

// A block takes one part of the children, and every `slabs`th tile of windows.
struct SweepArguments {
  MatrixWindows windows;
  const Quad* pose;             // [capsules,4], read in place
  const float* activation;      // [capsules]
  const Quad* weight;           // [N,K,4]
  const float* coordinates;     // [N,2], or null
  const ParentRows* gaussians;  // [M,K]
  bool even;
  int slabs;
  int part_size;
  SoftmaxSums* softmax_sums;  // [M,N], only for parents in groups
  ParentRows* partial;        // [parts,M,K]: the moments, or in the backward the Gaussians' gradient

  // Only for the backward. The moments' centre counts as a constant, since the fit does not depend on it.
  const ParentRows* grad_moments;  // [M,K]
  bool accumulates;                // Whether the three below hold the gradients of a later iteration.
  Quad* grad_poses;                // [M,N,4]
  float* grad_activations;         // [M,N]
  Quad* grad_weight;               // [slabs,N,K,4]

  int threads() const { return kMostThreads; }
  int64_t blocks() const { return slabs * tiles_of(windows.children, part_size); }
};

template <int kWidth, bool kBackward>
struct MatrixSweep : SweepArguments {
  static constexpr int kBlocksTogether = kBackward ? 1 : 2;
  static constexpr int kWindows = kMostThreads / kWidth;
  static constexpr int kLoaded = 8;                  // Children in shared memory at a time.
  static constexpr int kAtOnce = kBackward ? 2 : 1;  // Few warps fit in the backward, so each needs more in flight.

  // The odd sizes spread neighbouring threads over all banks.
  struct Shared {
    Quad weight[kLoaded][4][kWidth + 2];
    Matrix pose[kWindows][kLoaded];
    float activation[kWindows][kLoaded];
    SoftmaxSums known[kWindows][kLoaded];
    float coordinates[kLoaded][2];
    Quad grad_votes[kAtOnce][4][kBackward ? kMostThreads + 4 : 1];
  };

  // What a block is at.
  struct Place {
    int slab;
    int part;
    int first_window;
    int first_parent;
    int first_child;
    int end_child;
    bool only_sums_softmax;
  };

  struct Parent {
    ParentRows gaussian;
    ParentRows grad;
    ParentRows sums;
  };

  struct Vote {
    Matrix deviation;
    float logit;
    float grad_share;
  };

  // What a thread adds to. It is fetched before the votes are cast, so that nothing waits for it.
  struct StoredGradients {
    Quad weight;
    Quad pose;
    float activation[kAtOnce];
  };

  FLASHCAPS_DEVICE bool has_groups() const { return kWidth == kWarp && windows.parents > kWidth; }

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& shared) const {
    Place place{block.index % slabs, block.index / slabs};
    place.end_child = (place.part + 1) * part_size < windows.children ? (place.part + 1) * part_size : windows.children;
    for (place.first_window = place.slab * kWindows; place.first_window < windows.count;
         place.first_window += slabs * kWindows) {
      for (int sweeps_left = has_groups() && !even ? 2 : 1; sweeps_left > 0; --sweeps_left) {
        place.only_sums_softmax = sweeps_left == 2;
        for (place.first_parent = 0; place.first_parent < windows.parents; place.first_parent += kWidth)
          sweep(block, shared, place);
      }
    }
  }

  FLASHCAPS_DEVICE void sweep(const Block& block, Shared& shared, Place& place) const {
    const auto parent_at = [&](int thread) -> int64_t {
      const int m = place.first_window + thread / kWidth;
      const int k = place.first_parent + thread % kWidth;
      return m < windows.count && k < windows.parents ? int64_t{m} * windows.parents + k : -1;
    };
    PerThread<Parent> parents{};
    block.each([&](int thread) {
      if (parent_at(thread) < 0) return;
      parents[thread].gaussian = gaussians[parent_at(thread)];
      if constexpr (kBackward) parents[thread].grad = grad_moments[parent_at(thread)];
    });
    for (place.first_child = place.part * part_size; place.first_child < place.end_child;
         place.first_child += kLoaded) {
      block.phase([&](int thread) { load(shared, place, thread); });
      for (int c = 0; c < kLoaded && place.first_child + c < place.end_child; c += kAtOnce)
        route(block, shared, place, c, parents);
      block.barrier();
    }
    if (place.only_sums_softmax || (kBackward && even)) return;
    block.each([&](int thread) {
      if (parent_at(thread) < 0) return;
      ParentRows& sums = parents[thread].sums;
      if constexpr (kBackward) {
        FLASHCAPS_DEVICE_UNROLL
        for (int cell = 0; cell < kPose; ++cell) {
          sums.first[cell] *= 2 * parents[thread].gaussian.second[cell];
          sums.second[cell] = -sums.second[cell];
        }
      }
      partial[place.part * windows.count * windows.parents + parent_at(thread)] = sums;
    });
  }

  // What does not exist is zero.
  FLASHCAPS_DEVICE void load(Shared& shared, const Place& place, int thread) const {
    FLASHCAPS_DEVICE_UNROLL
    for (int first = 0; first < kLoaded; first += kMostThreads / (4 * kWidth)) {
      const int c = first + thread / (4 * kWidth);
      const int k = thread / 4 % kWidth;
      const bool exists = place.first_child + c < place.end_child && place.first_parent + k < windows.parents;
      const int64_t matrix = int64_t{place.first_child + c} * windows.parents + place.first_parent + k;
      shared.weight[c][thread % 4][k] = exists ? weight[4 * matrix + thread % 4] : Quad{};
    }
    const int c = thread / 4 % kLoaded;
    const int n = place.first_child + c;
    FLASHCAPS_DEVICE_UNROLL
    for (int first = 0; first < kWindows; first += kMostThreads / (4 * kLoaded)) {
      const int w = first + thread / (4 * kLoaded);
      const int m = place.first_window + w;
      const bool exists = n < place.end_child && m < windows.count;
      const int64_t capsule = windows.start_of(m) + windows.offset_of(n);
      shared.pose[w][c].rows[thread % 4] = exists ? pose[4 * capsule + thread % 4] : Quad{};
      if (thread % 4 != 0) continue;
      shared.activation[w][c] = exists ? activation[capsule] : 0;
      const bool is_known = exists && has_groups() && !even && (place.first_parent > 0 || !place.only_sums_softmax);
      shared.known[w][c] = is_known ? softmax_sums[int64_t{m} * windows.children + n] : SoftmaxSums{};
    }
    if (thread < 2 * kLoaded) {
      const bool exists = coordinates != nullptr && place.first_child + thread / 2 < place.end_child;
      shared.coordinates[thread / 2][thread % 2] = exists ? coordinates[2 * place.first_child + thread] : 0;
    }
  }

  FLASHCAPS_DEVICE Vote cast_vote(const Shared& shared, int thread, int c, const Parent& parent) const {
    Vote vote;
    Matrix transform;
    for (int j = 0; j < 4; ++j) transform.rows[j] = shared.weight[c][j][thread % kWidth];
    Quad distance{};
    Quad grad_share{};
    FLASHCAPS_DEVICE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Quad own = shared.pose[thread / kWidth][c].rows[i];
      Quad& row = vote.deviation.rows[i];
      for (int l = 0; l < 4; ++l) row.at[l] = -parent.gaussian.first.rows[i].at[l];
      if (i < 2) row.at[3] += shared.coordinates[c][i];
      for (int j = 0; j < 4; ++j) row.add(own.at[j], transform.rows[j]);
      for (int l = 0; l < 4; ++l) {
        const float d = row.at[l];
        distance.at[l] += parent.gaussian.second.rows[i].at[l] * (d * d);
        if constexpr (kBackward)
          grad_share.at[l] += (parent.grad.first.rows[i].at[l] + parent.grad.second.rows[i].at[l] * d) * d;
      }
    }
    const auto total = [](const Quad& of) { return (of.at[0] + of.at[1]) + (of.at[2] + of.at[3]); };
    vote.logit = even ? 0 : parent.gaussian.last - total(distance);
    vote.grad_share = kBackward ? parent.grad.last + total(grad_share) : 0;
    return vote;
  }

  // Takes kAtOnce of the loaded children, from number `c` on.
  FLASHCAPS_DEVICE void route(const Block& block, Shared& shared, const Place& place, int c,
                              PerThread<Parent>& parents) const {
    PerThread<Vote[kAtOnce]> votes;
    PerThread<float[kAtOnce]> tops;
    PerThread<float[kAtOnce]> powers;
    PerThread<float[kAtOnce]> totals;
    PerThread<float[kAtOnce]> weighted;
    PerThread<StoredGradients> stored;
    const auto each_vote = [&](const auto& visit) {
      block.each([&](int thread) {
        FLASHCAPS_DEVICE_UNROLL
        for (int j = 0; j < kAtOnce; ++j) visit(thread, j, votes[thread][j], shared.known[thread / kWidth][c + j]);
      });
    };
    if constexpr (kBackward) block.each([&](int thread) { stored[thread] = stored_gradients(place, c, thread); });
    each_vote([&](int thread, int j, Vote& vote, const SoftmaxSums& known) {
      vote = cast_vote(shared, thread, c + j, parents[thread]);
      if (place.first_parent + thread % kWidth >= windows.parents) vote.logit = -INFINITY;
      tops[thread][j] = even ? 0 : fmaxf(vote.logit, has_groups() ? known.top : -FLT_MAX);
    });
    if (!even) block.max_lanes<kWidth>(tops);
    each_vote([&](int thread, int j, const Vote& vote, const SoftmaxSums& /*known*/) {
      totals[thread][j] = powers[thread][j] = expf(vote.logit - tops[thread][j]);
      weighted[thread][j] = powers[thread][j] * vote.grad_share;
    });
    if (!even) block.sum_lanes<kWidth>(totals);
    if constexpr (kBackward) block.sum_lanes<kWidth>(weighted);

    if (place.only_sums_softmax) {
      return each_vote([&](int thread, int j, const Vote& /*vote*/, const SoftmaxSums& known) {
        const int64_t child = child_at(place, thread / kWidth, c + j);
        const float scale = expf(known.top - tops[thread][j]);
        if (thread % kWidth != 0 || child < 0) return;
        softmax_sums[child] = {tops[thread][j], totals[thread][j] + scale * known.total,
                               weighted[thread][j] + scale * known.weighted};
      });
    }
    each_vote([&](int thread, int j, const Vote& vote, const SoftmaxSums& known) {
      // The total is at least one, unless the child does not exist.
      const float total = even ? static_cast<float>(windows.parents) : has_groups() ? known.total : totals[thread][j];
      const float inverse = total == 0 ? 0 : 1 / total;
      const float share = shared.activation[thread / kWidth][c + j] * (powers[thread][j] * inverse);
      if constexpr (kBackward) {
        const float mean = (has_groups() ? known.weighted : weighted[thread][j]) * inverse;
        const float grad_logit = even ? 0 : share * (vote.grad_share - mean);
        add_moments(parents[thread].sums, grad_logit, vote.deviation);
        for (int i = 0; i < 4; ++i)
          shared.grad_votes[j][i][thread] = vote_gradient(parents[thread], vote, i, share, grad_logit);
        const int64_t child = child_at(place, thread / kWidth, c + j);
        if (thread % kWidth == 0 && child >= 0)
          grad_activations[child] = stored[thread].activation[j] + weighted[thread][j] * inverse;
      } else {
        add_moments(parents[thread].sums, share, vote.deviation);
      }
    });
    if constexpr (kBackward) store_gradients(block, shared, place, c, stored);
  }

  static FLASHCAPS_DEVICE void add_moments(ParentRows& sums, float scale, const Matrix& deviation) {
    FLASHCAPS_DEVICE_UNROLL
    for (int cell = 0; cell < kPose; ++cell) {
      sums.first[cell] += scale * deviation[cell];
      sums.second[cell] += scale * (deviation[cell] * deviation[cell]);
    }
    sums.last += scale;
  }

  // A vote reaches the loss through the moments, and through its logit.
  static FLASHCAPS_DEVICE Quad vote_gradient(const Parent& parent, const Vote& vote, int row, float share,
                                             float grad_logit) {
    Quad result;
    for (int l = 0; l < 4; ++l) {
      const int cell = 4 * row + l;
      const float of_square = 2 * share * parent.grad.second[cell] - 2 * grad_logit * parent.gaussian.second[cell];
      result.at[l] = share * parent.grad.first[cell] + of_square * vote.deviation[cell];
    }
    return result;
  }

  // In [M,N], for the block's window `w` and its loaded child `c`; or -1.
  FLASHCAPS_DEVICE int64_t child_at(const Place& place, int w, int c) const {
    const bool exists = place.first_window + w < windows.count && place.first_child + c < place.end_child;
    return exists ? int64_t{place.first_window + w} * windows.children + place.first_child + c : -1;
  }

  // To sum the votes' gradients, threads take other roles. For the weights, each has a row of one matrix. For the
  // poses, kPoseLanes of them share the parents for a row of one child.
  static constexpr int kPoseLanes = kWidth / 8;
  struct PoseRole {
    int lane;
    int row;
    int w;
    int j;

    FLASHCAPS_DEVICE explicit PoseRole(int thread)
        : lane(take_axis(thread, kPoseLanes)), row(take_axis(thread, 4)), w(take_axis(thread, kWindows)), j(thread) {}
  };

  FLASHCAPS_DEVICE Quad* weight_row(const Place& place, int c, int thread) const {
    const int j = thread / (4 * kWidth);
    const int k = place.first_parent + thread / 4 % kWidth;
    const int n = place.first_child + c + j;
    if (j >= kAtOnce || k >= windows.parents || n >= place.end_child) return nullptr;
    return grad_weight + 4 * ((int64_t{place.slab} * windows.children + n) * windows.parents + k) + thread % 4;
  }
  FLASHCAPS_DEVICE Quad* pose_row(const Place& place, int c, const PoseRole& role) const {
    const int64_t child = child_at(place, role.w, c + role.j);
    return role.lane == 0 && child >= 0 ? grad_poses + 4 * child + role.row : nullptr;
  }

  FLASHCAPS_DEVICE StoredGradients stored_gradients(const Place& place, int c, int thread) const {
    StoredGradients stored{};
    if (place.only_sums_softmax) return stored;
    const Quad* of_weight = weight_row(place, c, thread);
    if (of_weight != nullptr && (accumulates || place.first_window >= slabs * kWindows)) stored.weight = *of_weight;
    if (!accumulates && place.first_parent == 0) return stored;
    if (const Quad* of_pose = pose_row(place, c, PoseRole(thread))) stored.pose = *of_pose;
    FLASHCAPS_DEVICE_UNROLL
    for (int j = 0; j < kAtOnce; ++j) {
      const int64_t child = child_at(place, thread / kWidth, c + j);
      if (thread % kWidth == 0 && child >= 0) stored.activation[j] = grad_activations[child];
    }
    return stored;
  }

  FLASHCAPS_DEVICE void store_gradients(const Block& block, const Shared& shared, const Place& place, int c,
                                        PerThread<StoredGradients>& stored) const {
    block.barrier();
    PerThread<Quad> of_poses;
    block.phase([&](int thread) {
      const PoseRole role(thread);
      Quad& sum = of_poses[thread] = stored[thread].pose;
      FLASHCAPS_DEVICE_UNROLL
      for (int first = 0; first < kWidth; first += kPoseLanes) {
        const Quad of_vote = shared.grad_votes[role.j][role.row][role.w * kWidth + first + role.lane];
        for (int l = 0; l < 4; ++l)
          sum.at[l] = of_vote.dot(Quad(shared.weight[c + role.j][l][first + role.lane]), sum.at[l]);
      }
      Quad* row = weight_row(place, c, thread);
      if (row == nullptr) return;
      const int j = thread / (4 * kWidth);
      FLASHCAPS_DEVICE_UNROLL
      for (int w = 0; w < kWindows; ++w) {
        for (int i = 0; i < 4; ++i) {
          stored[thread].weight.add(shared.pose[w][c + j].rows[i].at[thread % 4],
                                    Quad(shared.grad_votes[j][i][w * kWidth + thread / 4 % kWidth]));
        }
      }
      *row = stored[thread].weight;
    });
    block.sum_lanes<kPoseLanes>(of_poses);
    block.each([&](int thread) {
      if (Quad* row = pose_row(place, c, PoseRole(thread))) *row = of_poses[thread];
    });
  }
};

}  // namespace flashcaps::kernels::cuda
