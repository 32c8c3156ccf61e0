#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::search {

struct Neighbor {
  int64_t index;
  double distance;
};

// The `count` rows of vectors [N,dims] that are nearest to query [dims] by Euclidean distance, nearest first; of
// equals, the earlier. Both are contiguous fp32 on the CPU.
std::vector<Neighbor> nearest(const at::Tensor& query, const at::Tensor& vectors, int64_t count);

}  // namespace flashcaps::search
