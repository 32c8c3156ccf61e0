// Copies between maps and their windows [count,taps of each axis,values], from window `first` on.
#pragma once

#include "kernels/cpu/routing/routing.h"

namespace flashcaps::kernels {

// Padding becomes zeros.
void gather_windows(const Windows& windows, const float* maps, int64_t first, int64_t count, float* to);
// Adds to the maps.
void scatter_windows(const Windows& windows, const float* from, int64_t first, int64_t count, float* maps);

}  // namespace flashcaps::kernels
