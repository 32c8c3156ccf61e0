// An iteration of routing is one sweep over the children. Their logits are vote · guide, where the guide is one vector
// for each sample and parent; with cosine agreement, that is divided by the vote's length. There are four ways to order
// a sweep's sums, and the shape decides between the first three.
#pragma once

#include <memory>

#include "kernels/cpu/routing/routing.h"

namespace flashcaps::kernels {

// Samples that are routed together, with their parts of the call's arrays.
struct SampleGroup {
  int64_t first;  // In the call's batch.
  int64_t samples;
  const float* u = nullptr;
  const float* logits = nullptr;
  float* grad_u = nullptr;
  float* grad_logits = nullptr;  // Is added to.
  bool is_first = true;          // Later groups add to the weight's gradient.
};

struct VotesSetup {
  RoutingShape shape;
  RoutingForm form;
  const float* weight;
  float* grad_weight;  // Null in a forward.
  ParallelFor parallel_for;

  // Beyond the first iteration, a vote's gradient is a sum of terms, each a factor for the vote times a vector for its
  // parent: couplings × grad_sums, and the logits' gradients × guide.
  int64_t gradient_terms() const {
    return form.detach ? std::min<int64_t>(1, shape.iterations - 1) : 2 * (shape.iterations - 1);
  }
  // Whether it also has a term along the vote itself, since a cosine divides by the vote's length.
  bool stretches() const { return form.cosine && gradient_terms() > 1; }
};

// Guides, sums and their gradients are [samples,K,O]. The first iteration's guide is null. `softmax` is
// [samples,K,kSoftmaxFields], and null unless there are logits whose softmax is over the children.
class Votes {
 public:
  virtual ~Votes() = default;

  virtual int64_t most_samples() const = 0;
  virtual void start(const SampleGroup& group) = 0;
  // sums = Σ over children of coupling × vote. With `softmax`, the couplings still lack their scale; it reads the
  // shifts, and brings the peaks and totals up to date.
  virtual void sweep(const float* guide, float* softmax, float* sums) = 0;
  // For each iteration, from the last on. The one without `grad_guide` writes the group's gradients: that is the first
  // iteration, or the last if the couplings are detached. The arrays of the others stay valid until then.
  virtual void sweep_backward(int64_t iteration, const float* guide, const float* softmax, const float* grad_sums,
                              float* grad_guide) = 0;
};

// Joins the peaks and totals that a part of the children has given to those of `softmax` [count,kSoftmaxFields].
inline void join_softmax(const float* part, int64_t count, float* softmax) {
  for (int64_t at = 0; at < count * kSoftmaxFields; at += kSoftmaxFields) {
    softmax[at + kPeak] = std::max(softmax[at + kPeak], part[at + kPeak]);
    softmax[at + kTotal] += part[at + kTotal];
  }
}

// Children share matrices, so a matrix meets each parent once and no vote is formed. In any `kept`, a forward leaves
// each iteration's couplings and what they gather.
std::unique_ptr<Votes> shared_votes(const VotesSetup& setup, float* kept);
// Each sweep computes the votes again, which for narrow capsules is quicker than loading them.
std::unique_ptr<Votes> recomputed_votes(const VotesSetup& setup);
// A group's votes are computed once, for few samples or wide capsules, where they are small beside the weights.
std::unique_ptr<Votes> stored_votes(const VotesSetup& setup);
// The caller's votes, on one thread. It holds all of a group's logits, so its sweeps take no `softmax`. A forward
// writes `kept`, and with that a backward's sweep() adds the votes up again without reading its guide. `grads` lie as
// the votes do, and are null in a forward.
std::unique_ptr<Votes> given_votes(const VotesSetup& setup, const GivenVotes& votes, float* kept, float* grads);

}  // namespace flashcaps::kernels
