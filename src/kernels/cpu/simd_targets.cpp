#include "kernels/cpu/simd_targets.h"

#include <hwy/targets.h>

#include <cstdlib>
#include <stdexcept>

namespace flashcaps::kernels {
namespace {

// The variable that holds PyTorch to AVX2 holds these kernels too. A lower bit is a later instruction set.
// DisableTargets() would not do: asking for the supported targets afterwards chooses among all of them again.
int64_t allowed_targets() {
  const char* most = std::getenv("ATEN_CPU_CAPABILITY");
  if (most != nullptr && std::string_view(most) == "avx2")
    hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & ~(HWY_AVX2 - 1));
  return hwy::SupportedTargets();
}

// Read once, because asking the CPU takes 0.1 ms in a virtual machine.
const int64_t kSupported = allowed_targets();  // NOLINT(bugprone-throwing-static-initialization)

// Also read once, because choosing a target narrows what Highway reports as supported.
const std::vector<int64_t>& runnable_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const int64_t target : runnable_targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void use_simd_target(const std::string& name) {
  for (const int64_t target : runnable_targets()) {
    if (name != hwy::TargetName(target)) continue;
    hwy::SetSupportedTargetsForTest(target);
    return;
  }
  throw std::invalid_argument("this CPU does not run the SIMD target " + name);
}

// Elsewhere, as on ARM, a widening product is no faster than one of floats.
int fastest_integer_bits() {
  const int64_t targets = kSupported & HWY_TARGETS;
  return (targets & HWY_AVX3_ZEN4) != 0 ? 8 : (targets & (HWY_AVX3 | HWY_AVX2)) != 0 ? 16 : 0;
}

int bf16_speed_up() {
  // Sapphire Rapids and its successors have AMX. Highway's Zen 4 target is AVX-512 with bf16 products, by any maker.
  if ((kSupported & HWY_AVX3_SPR) != 0) return 8;
  return (kSupported & HWY_TARGETS & HWY_AVX3_ZEN4) != 0 ? 2 : 1;
}

}  // namespace flashcaps::kernels
