// Prints this machine's fp32 peak in GFLOP/s: all cores doing nothing but multiply-adds in registers.
#include <chrono>
#include <cstdio>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

// Returns the count of operations.
double multiply_add(int64_t rounds) {
  using Chains = Pack<12>;  // Enough to hide the latency.
  static thread_local float values[Chains::kLanes];
  const Chains factor = Chains::all(values[0]);
  Chains sums = Chains::load(values);
  for (int64_t round = 0; round < rounds; ++round) sums = factor.plus_product(sums, factor);
  sums.store(values);
  return 2.0 * static_cast<double>(rounds * Chains::kLanes);
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(multiply_add);

double operations_per_second() {
  const auto start = std::chrono::steady_clock::now();
  double operations = 0;
#pragma omp parallel reduction(+ : operations)
  operations += HWY_DYNAMIC_DISPATCH(multiply_add)(50'000'000);
  return operations / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace flashcaps::kernels

int main() {
  double best = 0;
  for (int trial = 0; trial < 10; ++trial) best = std::max(best, flashcaps::kernels::operations_per_second());
  std::printf("%.0f\n", best / 1e9);
}
#endif
