// One window's pass over some of its children, in SIMD. Parents fill the lanes, so poses are read where they lie, and a
// batch of one is as efficient as any. Arrays over parents are cut into groups of one vector: [groups,rows,lanes].
#pragma once

#include <span>

#include "kernels/vote_shape.h"

namespace flashcaps::kernels {

struct Child {
  int64_t index;   // In its window.
  int64_t offset;  // In the map, in capsules from the window's first.
};

struct VoteSweep {
  std::span<const Child> children;
  int64_t groups;
  float even_share;   // 1 / parents if children share themselves evenly, else zero.
  const float* pose;  // Of the window's first capsule, as is `activation`.
  const float* activation;
  const float* weight;       // [children,groups,kPose,lanes]
  const float* coordinates;  // [children,2]
  const float* gaussians;    // [groups,kParentRows,lanes]; unused lanes have a bias of -∞.
  float* scratch;            // [vote_scratch_floats(groups)]
};

// Each is added to, and is laid out as what it is the gradient of.
struct VoteSweepGradients {
  float* pose;
  float* activation;
  float* weight;
  float* gaussians;
};

int64_t vote_lanes();
int64_t vote_scratch_floats(int64_t groups);

// Adds to moments [groups,kParentRows,lanes].
void add_vote_moments(const VoteSweep& sweep, float* moments);
void add_vote_gradients(const VoteSweep& sweep, const float* grad_moments, const VoteSweepGradients& grads);

}  // namespace flashcaps::kernels
