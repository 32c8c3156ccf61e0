#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace flashcaps::kernels {

inline constexpr std::array<int64_t, 4> kTileSizes{6, 8, 10, 12};

// The points of a tile of 6 are 0, ± this, ± its inverse, and infinity.
inline constexpr double kOuterPoint = 1.5;

struct SmallMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> values;  // Row by row.
  bool is_compiled = false;   // winograd-inl.h has the same values.

  SmallMatrix transposed() const;
};

// A one-dimensional convolution of `tile` inputs d with `taps` weights g, in few multiplications:
//   y = outputᵀ ((weight g) ⊙ (input d))
// Each matrix has one row for each multiplication. Applied along both axes they give rows² planes.
struct Scheme {
  SmallMatrix input;   // [rows,tile]
  SmallMatrix weight;  // [rows,taps]
  SmallMatrix output;  // [rows,tile - taps + 1]
};

Scheme make_scheme(int64_t tile, int64_t taps);
int64_t scheme_planes(int64_t tile);

}  // namespace flashcaps::kernels
