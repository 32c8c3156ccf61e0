#pragma once

#include <string>
#include <vector>

namespace flashcaps::kernels {

// The instruction sets that were compiled in and that this CPU runs, best first. Kernels use the first.
std::vector<std::string> simd_targets();

// Makes every kernel use one of them. For tests: no kernel may be running.
void use_simd_target(const std::string& name);

// Of the integers that this CPU multiplies faster than fp32, the bits of the narrowest: 8, 16, or 0 for none.
int fastest_integer_bits();

// About how many times faster than fp32 this CPU multiplies bf16 matrices; 1 if it has no such instructions.
int bf16_speed_up();

}  // namespace flashcaps::kernels
