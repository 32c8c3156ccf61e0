// The parts of EM and variational routing that touch the votes, each of which lives only in registers.
//
// There are M windows of N children, and K parents. Parents are the last axis, so neighbouring threads mostly read
// neighbouring weights and the same pose.
#pragma once

#include "kernels/cuda/launch.h"
#include "kernels/vote_shape.h"

namespace flashcaps::kernels::cuda {

struct alignas(16) Matrix {
  float at[kPose];
};

// Rows of one parent, from an array [count,rows,K].
struct Column {
  const float* first;
  int64_t stride;

  FLASHCAPS_ANYWHERE float operator[](int64_t row) const { return first[row * stride]; }
};

struct MatrixVotes {
  int64_t windows;
  int64_t children;
  int64_t parents;
  const Matrix* pose;            // [images,height,width,types], read in place
  const int64_t* window_starts;  // [M]: a child is at its window's start plus its own offset
  const int64_t* child_offsets;  // [N]
  const float* weight;           // [N,16,K]
  const float* coordinates;      // [N,2]
  const float* gaussians;        // [M,33,K]

  FLASHCAPS_ANYWHERE Matrix child(int64_t m, int64_t n) const { return pose[window_starts[m] + child_offsets[n]]; }
  FLASHCAPS_ANYWHERE Column matrix(int64_t n, int64_t k) const { return {weight + n * kPose * parents + k, parents}; }
  FLASHCAPS_ANYWHERE Column rows_of(const float* array, int64_t m, int64_t k) const {
    return {array + m * kParentRows * parents + k, parents};
  }

  // A vote less its parent's centre.
  FLASHCAPS_ANYWHERE Matrix deviation(const Matrix& own_pose, int64_t m, int64_t n, int64_t k) const {
    const Column transform = matrix(n, k);
    const Column centre = rows_of(gaussians, m, k);
    Matrix result{};
    result.at[3] = coordinates[2 * n];
    result.at[7] = coordinates[2 * n + 1];
    for (int cell = 0; cell < kPose; ++cell) {
      for (int j = 0; j < 4; ++j) result.at[cell] += own_pose.at[cell / 4 * 4 + j] * transform[4 * j + cell % 4];
      result.at[cell] -= centre[cell];
    }
    return result;
  }
};

// Σ (first rows × d + second rows × d²) + last row, for each vote's deviation d. It gives the logits, and also the
// gradient of the shares.
struct Quadratic {
  MatrixVotes votes;
  const float* factors;  // [M,33,K]
  float* values;         // [M,N,K]

  int64_t threads() const { return votes.windows * votes.children * votes.parents; }
  FLASHCAPS_ANYWHERE void operator()(int64_t thread) const {
    int64_t m = thread;
    const int64_t k = take_axis(m, votes.parents);
    const int64_t n = take_axis(m, votes.children);
    const Matrix d = votes.deviation(votes.child(m, n), m, n, k);
    const Column own = votes.rows_of(factors, m, k);
    float sum = 0;
    for (int cell = 0; cell < kPose; ++cell) sum += (own[cell] + own[kSecondRows + cell] * d.at[cell]) * d.at[cell];
    values[thread] = sum + own[kLastRow];
  }
};

// The sums of scale × d, scale × d² and scale over the children, in parts, so that there are threads enough.
struct Moments {
  MatrixVotes votes;
  const float* scales;  // [M,N,K]
  int64_t parts;
  float* moments;  // [parts,M,33,K]

  int64_t threads() const { return parts * votes.windows * votes.parents; }
  FLASHCAPS_ANYWHERE void operator()(int64_t thread) const {
    int64_t part = thread;
    const int64_t k = take_axis(part, votes.parents);
    const int64_t m = take_axis(part, votes.windows);
    float sums[kParentRows]{};
    for (int64_t n = part; n < votes.children; n += parts) {
      const Matrix d = votes.deviation(votes.child(m, n), m, n, k);
      const float scale = scales[(m * votes.children + n) * votes.parents + k];
      for (int cell = 0; cell < kPose; ++cell) {
        sums[cell] += scale * d.at[cell];
        sums[kSecondRows + cell] += scale * d.at[cell] * d.at[cell];
      }
      sums[kLastRow] += scale;
    }
    float* own = moments + (part * votes.windows + m) * kParentRows * votes.parents + k;
    for (int row = 0; row < kParentRows; ++row) own[row * votes.parents] = sums[row];
  }
};

// A deviation reaches the loss through the moments, and through its logit.
struct DeviationGradient {
  const float* grad_moments;  // [M,33,K]
  const float* shares;        // [M,N,K]
  const float* grad_logits;   // [M,N,K]

  FLASHCAPS_ANYWHERE Matrix of(const MatrixVotes& votes, const Matrix& own_pose, int64_t m, int64_t n,
                               int64_t k) const {
    const int64_t vote = (m * votes.children + n) * votes.parents + k;
    const Column grad = votes.rows_of(grad_moments, m, k);
    const Column gaussian = votes.rows_of(votes.gaussians, m, k);
    Matrix d = votes.deviation(own_pose, m, n, k);
    for (int cell = 0; cell < kPose; ++cell) {
      const float of_square =
          shares[vote] * grad[kSecondRows + cell] - grad_logits[vote] * gaussian[kSecondRows + cell];
      d.at[cell] = shares[vote] * grad[cell] + 2 * of_square * d.at[cell];
    }
    return d;
  }
};

struct PoseGradient {
  MatrixVotes votes;
  DeviationGradient gradient;
  Matrix* grad_pose;  // [M,N], for each window apart

  int64_t threads() const { return votes.windows * votes.children; }
  FLASHCAPS_ANYWHERE void operator()(int64_t thread) const {
    int64_t m = thread;
    const int64_t n = take_axis(m, votes.children);
    const Matrix own_pose = votes.child(m, n);
    Matrix sum{};
    for (int64_t k = 0; k < votes.parents; ++k) {
      const Matrix of_vote = gradient.of(votes, own_pose, m, n, k);
      const Column transform = votes.matrix(n, k);
      for (int cell = 0; cell < kPose; ++cell) {
        for (int l = 0; l < 4; ++l) sum.at[cell] += of_vote.at[cell / 4 * 4 + l] * transform[cell % 4 * 4 + l];
      }
    }
    grad_pose[thread] = sum;
  }
};

// A thread sums one matrix over every `parts`th window.
struct VoteWeightGradient {
  MatrixVotes votes;
  DeviationGradient gradient;
  int64_t parts;
  Matrix* grad_weight;  // [parts,N,K]

  int64_t threads() const { return parts * votes.children * votes.parents; }
  FLASHCAPS_ANYWHERE void operator()(int64_t thread) const {
    int64_t part = thread;
    const int64_t k = take_axis(part, votes.parents);
    const int64_t n = take_axis(part, votes.children);
    Matrix sum{};
    for (int64_t m = part; m < votes.windows; m += parts) {
      const Matrix own_pose = votes.child(m, n);
      const Matrix of_vote = gradient.of(votes, own_pose, m, n, k);
      for (int cell = 0; cell < kPose; ++cell) {
        for (int i = 0; i < 4; ++i) sum.at[cell] += own_pose.at[4 * i + cell / 4] * of_vote.at[4 * i + cell % 4];
      }
    }
    grad_weight[thread] = sum;
  }
};

}  // namespace flashcaps::kernels::cuda
