// The features of signals: for each of many filters, the share of the time that its response is above a level.
#pragma once

#include "kernels/cpu/support.h"

namespace flashcaps::kernels {

inline constexpr int64_t kFilterTaps = 9;
inline constexpr int64_t kGroupFilters = 16;  // Those that read one mixture of the channels, at one dilation.
inline constexpr int64_t kFilterLevels = 2;

struct FilterCall {
  int64_t batch, channels, length, groups, segments;
  const float* signals;      // [B,C,L]
  const float* mixtures;     // [G,C]
  const int64_t* dilations;  // [G]
  const float* taps;         // [G,kFilterTaps,kGroupFilters]
  const float* levels;       // [G,kFilterLevels,kGroupFilters]
  const float* gains;        // The same.
};

// The mean of clamp(gain × (response - level), -1, 1) over each segment of the time.
// -> [B,segments,G,kFilterLevels,kGroupFilters]
void filter_shares(const FilterCall& call, float* shares, ParallelFor parallel_for);

}  // namespace flashcaps::kernels
