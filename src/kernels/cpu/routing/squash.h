// What makes parents of their sums of votes. Each array is [count,dims].
#pragma once

#include "kernels/routing_form.h"

namespace flashcaps::kernels {

struct Squashing {
  SquashKind kind;
  bool to_direction;  // Each parent is then divided by its length, as a cosine needs it.
  int64_t count;
  int64_t dims;
  const float* sums;
};

// parents = squash(sums) + earlier, which may be null.
void squash_forward(const Squashing& squashing, const float* earlier, float* parents);
void squash_backward(const Squashing& squashing, const float* grad_parents, float* grad_sums);

}  // namespace flashcaps::kernels
