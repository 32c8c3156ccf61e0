#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>

namespace flashcaps::kernels {

// Runs body(begin, end) over disjoint ranges that cover [0, count). The caller supplies the threads, so that kernels
// share PyTorch's pool without including its headers. No kernel's result depends on how the range is cut.
using RangeBody = std::function<void(int64_t begin, int64_t end)>;
using ParallelFor = void (*)(int64_t count, const RangeBody& body);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// Uninitialised floats, aligned for the widest vector.
class Scratch {
 public:
  explicit Scratch(int64_t count);
  static Scratch zeros(int64_t count);
  float* get() const { return data_; }

 private:
  std::unique_ptr<char[]> block_;
  float* data_;
};

}  // namespace flashcaps::kernels
