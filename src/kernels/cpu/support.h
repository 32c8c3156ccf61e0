#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>

namespace flashcaps::kernels {

// Runs body(begin, end) over disjoint ranges that cover [0, count). The caller supplies the threads, so that kernels
// share PyTorch's pool without including its headers. No kernel's result depends on how the range is cut.
using RangeBody = std::function<void(int64_t begin, int64_t end)>;
struct ParallelFor {
  void (*run)(int64_t count, const RangeBody& body);
  int (*threads)();

  void operator()(int64_t count, const RangeBody& body) const { run(count, body); }
};
inline constexpr ParallelFor kOnThisThread{[](int64_t count, const RangeBody& body) { body(0, count); },
                                           [] { return 1; }};

// Calls body(part, threads for it, sum) for each part of a batch, and then adds what they have written to their `sum`
// [size], in order, into `total`. Where there are parts enough, each gets one thread, so that its data stays in one
// core's caches. Otherwise they take turns on all threads.
using PartBody = std::function<void(int64_t part, ParallelFor parallel_for, float* sum)>;
void for_parts(int64_t parts, float* total, int64_t size, ParallelFor parallel_for, const PartBody& body);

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
