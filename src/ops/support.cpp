#include "ops/support.h"

#include <ATen/Parallel.h>

#include <atomic>

namespace flashcaps::ops {
namespace {

thread_local int twin_requests = 0;

}  // namespace

// Threads claim shrinking ranges rather than equal shares: cores that are shared or of two kinds differ in speed.
void parallel_for(int64_t count, const kernels::RangeBody& body) {
  const int64_t threads = std::min<int64_t>(at::get_num_threads(), count);
  if (threads == 1) return body(0, count);
  std::atomic<int64_t> unclaimed = 0;
  at::parallel_for(0, threads, 1, [&](int64_t, int64_t) {
    for (int64_t begin = unclaimed; begin < count;) {
      const int64_t end = begin + kernels::ceil_div(count - begin, 2 * threads);
      if (!unclaimed.compare_exchange_weak(begin, end)) continue;
      body(begin, end);
      begin = end;
    }
  });
}

UseTwins::UseTwins() { ++twin_requests; }
UseTwins::~UseTwins() { --twin_requests; }
bool UseTwins::active() { return twin_requests > 0; }

}  // namespace flashcaps::ops
