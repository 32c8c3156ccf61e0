#pragma once

#include <cstring>

#include "kernels/cuda/block.h"

namespace flashcaps::kernels::cuda {

// Four values of bf16, each the upper half of a float.
struct alignas(8) Bf16Quad {
  uint16_t at[4];

  static FLASHCAPS_DEVICE Bf16Quad nearest(const Quad& wide) {
    constexpr uint16_t kNan = 0x7fc0;  // Rounding a NaN's bits could carry into its sign.
    Bf16Quad narrow;
    for (int j = 0; j < 4; ++j) {
      uint32_t bits;
      memcpy(&bits, &wide.at[j], sizeof(bits));
      narrow.at[j] = std::isnan(wide.at[j]) ? kNan : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    return narrow;
  }
};

// By value, so that one instruction loads all four.
FLASHCAPS_DEVICE Quad widened(Bf16Quad narrow) {
  Quad wide;
  for (int j = 0; j < 4; ++j) {
    const uint32_t bits = uint32_t{narrow.at[j]} << 16;
    memcpy(&wide.at[j], &bits, sizeof(bits));
  }
  return wide;
}

}  // namespace flashcaps::kernels::cuda
