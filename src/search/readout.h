// Simple classifiers on a model's vectors, which show how much of the labels those vectors hold.
#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::search {

inline constexpr int64_t kVotingNeighbors = 9;

struct Examples {
  at::Tensor vectors;  // [N,dims], fp32
  at::Tensor labels;   // [N]
  int64_t classes;
};

// queries [Q,dims] -> each class's fraction of the nearest examples, [Q,classes]. Nearer ones break ties.
at::Tensor neighbor_votes(const Examples& examples, const at::Tensor& queries);

// queries [Q,dims] -> probabilities [Q,classes], by logistic regression on standardised vectors. It minimises the
// summed cross-entropy plus half the squared weights.
at::Tensor linear_probe(const Examples& examples, const at::Tensor& queries);

}  // namespace flashcaps::search
