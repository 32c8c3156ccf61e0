#pragma once

#include <string>
#include <vector>

namespace flashcaps::kernels {

// The instruction sets that were compiled in and that this CPU runs, best first. Kernels use the first.
std::vector<std::string> simd_targets();

// Makes every kernel use one of them. For tests: no kernel may be running.
void use_simd_target(const std::string& name);

bool cpu_multiplies_bf16();

}  // namespace flashcaps::kernels
