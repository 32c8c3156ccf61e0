#include "ops/support.h"

#include <ATen/Parallel.h>

namespace flashcaps::ops {
namespace {

thread_local int twin_requests = 0;

}  // namespace

void parallel_for(int64_t count, const kernels::RangeBody& body) { at::parallel_for(0, count, 1, body); }

UseTwins::UseTwins() { ++twin_requests; }
UseTwins::~UseTwins() { --twin_requests; }
bool UseTwins::active() { return twin_requests > 0; }

}  // namespace flashcaps::ops
