#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::search {

// The `count` unlabelled images whose labels would teach most, the best first. Each stands for many doubtful images
// that are like neither a labelled one nor one before it (uncertainty herding; Bae et al., 2025).
// candidates [N,dims] and labelled [M,dims] are unit vectors, and doubts [N] are in 0..1.
std::vector<int64_t> most_teaching(const at::Tensor& candidates, const at::Tensor& doubts, const at::Tensor& labelled,
                                   int64_t count);

}  // namespace flashcaps::search
