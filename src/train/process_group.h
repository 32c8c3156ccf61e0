// The processes that train one model together. The transport is torch.distributed's.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "base/json.h"

namespace flashcaps::train {

// Every rank must make the same exchanges in the same order. One throws if another rank has gone.
class ProcessGroup {
 public:
  // One process alone, for which exchanges do nothing.
  ProcessGroup() = default;
  // The name of a process group that Python has made.
  explicit ProcessGroup(std::string group);

  int64_t size() const { return size_; }
  bool alone() const { return size_ == 1; }
  // Rank 0, which alone writes.
  bool is_leader() const { return rank_ == 0; }

  // This rank's part. The parts are disjoint and in order, and differ in size by at most one.
  std::span<const int64_t> shard_of(std::span<const int64_t> rows) const;
  int64_t count_of(int64_t rows) const { return start_of(rank_ + 1, rows) - start_of(rank_, rows); }

  // These work in place. Tensors travel joined, in buckets, and must all have one type and device.
  void sum(const std::vector<at::Tensor>& tensors) const;
  void copy_from_leader(const std::vector<at::Tensor>& tensors) const;

  // Every rank's value, in their order.
  std::vector<Json> gather(const Json& own) const;
  Json from_leader(const Json& own) const { return gather(is_leader() ? own : Json()).front(); }

 private:
  int64_t start_of(int64_t rank, int64_t rows) const { return (rows * rank + size_ - 1) / size_; }

  std::string group_;
  int64_t rank_ = 0;
  int64_t size_ = 1;
};

}  // namespace flashcaps::train
