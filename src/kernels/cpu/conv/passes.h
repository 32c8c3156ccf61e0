// The SIMD passes of the tiled convolution: transforms between tiles and planes, and the products within a plane.
#pragma once

#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/conv/scheme.h"
#include "kernels/cpu/simd_targets.h"

namespace flashcaps::kernels {

// Channels in a panel (panels-inl.h), which depends on the instruction set.
int64_t panel_width();
inline constexpr int64_t kPanelRowMultiple = 8;

// Whether the planes' products are in 16-bit integers. Larger tiles would magnify the rounding beyond that of bf16.
inline bool rounds_planes(bool bf16, int64_t tile) { return bf16 && tile == 6 && fastest_integer_bits() != 0; }

// The most tiles and input channels whose planes are held at once.
inline constexpr int64_t kChunkTiles = 256;
inline constexpr int64_t kChunkChannels = 256;

// Images [count,height,width,channels] cut into square tiles, numbered row by row. The weight is such an array too,
// with one tile for each output channel. With a stride, each phase has panels of its own, one phase after another.
struct Tiling {
  Values values;
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t tiles_down = 1;
  int64_t tiles_across = 1;
  int64_t step = 0;  // From one tile to the next, in pixels of a phase.
};

// One matrix in each plane, [panels,rows,panel width], that holds some tiles as its rows.
struct PlaneMatrices {
  float* data;  // In the first plane.
  int64_t plane_step;
  int64_t first_tile;
  int64_t tiles;  // Rows past these are zero.
  int64_t rows;
  int64_t first_panel;
  int64_t panels;
};

// planes = matrix · tile · matrixᵀ
struct ToPlanes {
  Tiling from;
  const SmallMatrix& matrix;
  PlaneMatrices to;
  // For a gradient: the activation to take it back through, and that activation's output.
  Activation activation = Activation::kNone;
  Values activated = {};
  float* tile_sums = nullptr;  // [rows,panels × panel width], optional
};
void to_planes(const ToPlanes& pass, int64_t first_row, int64_t last_row);

// tile = matrix · planes · matrixᵀ. Where a tile overlaps an earlier one it is added, so the tiles of one image and
// panel must be taken in order.
struct FromPlanes {
  PlaneMatrices from;
  const SmallMatrix& matrix;
  Tiling to;
  bool add = false;  // Everywhere.
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
};
void from_planes(const FromPlanes& pass, int64_t first_row, int64_t last_row, int64_t first_panel, int64_t last_panel);

// Each plane holds its matrices one after another: inputs [tiles,inputs], weights [outputs,inputs], outputs
// [tiles,outputs], and room to keep the weights in the form that a product reads. All sizes are padded ones.
struct PlaneProducts {
  float* data;
  int64_t plane_step;
  int64_t tiles;
  int64_t inputs;
  int64_t outputs;
  int64_t weights_at;
  int64_t outputs_at;
  int64_t kept_at;  // Zero if the weights serve only one chunk of tiles.
  bool are_kept;    // By an earlier chunk.
  bool rounds;      // The factors, to 16-bit integers.
};
// outputs = inputs · weightsᵀ, or added to them.
void multiply_planes(const PlaneProducts& planes, bool add, int64_t first_plane, int64_t last_plane);
// Takes the outputs for their gradients, and replaces the inputs, the weights or both by theirs. If the weights are
// kept, their gradient is added to that of the earlier chunks.
void multiply_planes_backward(const PlaneProducts& planes, bool for_inputs, bool for_weights, int64_t first_plane,
                              int64_t last_plane);

}  // namespace flashcaps::kernels
