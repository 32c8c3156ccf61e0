#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>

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
  explicit Scratch(int64_t count) : data_(static_cast<float*>(::operator new(count * sizeof(float), kAlignment))) {}
  static Scratch zeros(int64_t count) {
    Scratch scratch(count);
    std::fill_n(scratch.get(), count, 0.0F);
    return scratch;
  }
  float* get() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(float* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<float, Free> data_;
};

}  // namespace flashcaps::kernels
