// An iteration of routing is one sweep over the children. Their logits are vote · guide, where the guide is one vector
// for each sample and parent. There are three ways to order a sweep's sums, and the shape decides between them.
#pragma once

#include <memory>

#include "kernels/cpu/routing/routing.h"

namespace flashcaps::kernels {

// Samples that are routed together, with their parts of the call's arrays.
struct SampleGroup {
  int64_t samples;
  const float* u;
  const float* logits;
  float* grad_u = nullptr;
  float* grad_logits = nullptr;
  bool is_first = true;  // Later groups add to the weight's gradient.
};

struct VotesSetup {
  RoutingShape shape;
  const float* weight;
  float* grad_weight;  // Null in a forward.
  ParallelFor parallel_for;
};

// Guides, sums and their gradients are [samples,K,O]. The first iteration's guide is null.
class Votes {
 public:
  virtual ~Votes() = default;

  virtual int64_t most_samples() const = 0;
  virtual void start(const SampleGroup& group) = 0;
  // sums = Σ over children of coupling × vote
  virtual void sweep(const float* guide, float* sums) = 0;
  // For each iteration, from the last to 0. That one writes the group's gradients, and has no `grad_guide`. The
  // arrays of the other iterations stay valid until then.
  virtual void sweep_backward(int64_t iteration, const float* guide, const float* grad_sums, float* grad_guide) = 0;
};

// Children share matrices, so a matrix meets each parent once and no vote is formed.
std::unique_ptr<Votes> shared_votes(const VotesSetup& setup);
// Each sweep computes the votes again, which for narrow capsules is quicker than loading them.
std::unique_ptr<Votes> recomputed_votes(const VotesSetup& setup);
// A group's votes are computed once, for few samples or wide capsules, where they are small beside the weights.
std::unique_ptr<Votes> stored_votes(const VotesSetup& setup);

}  // namespace flashcaps::kernels
