#include <algorithm>
#include <utility>

#include "kernels/cpu/conv/passes.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/transforms.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/conv/winograd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

// Panels on a square grid. A transform runs along `step`, once for each line.
struct Grid {
  float* data;
  int64_t step;
  int64_t line_step;
  int64_t ahead = 0;  // If not zero, the next job uses the panels this far on.
};

template <int kRows>
void transform_rows(const float* matrix, int64_t columns, int64_t lines, Grid from, Grid to) {
  for (int64_t line = 0; line < lines; ++line, from.data += from.line_step, to.data += to.line_step) {
    for (int64_t j = 0; from.ahead != 0 && j < columns; ++j) prefetch_panel(from.data + j * from.step + from.ahead);
    Panel rows[kRows];
    products(rows, columns, matrix, columns, 1, from.data, from.step);
    FLASHCAPS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (to.ahead != 0) prefetch_panel(to.data + r * to.step + to.ahead);
      rows[r].store(to.data + r * to.step);
    }
  }
}

// to = matrix · from, in blocks of rows that are as even as the registers allow.
void transform_axis(const SmallMatrix& matrix, int64_t lines, Grid from, Grid to) {
  constexpr int kMostRows = kRegisters / 2 - 2;
  static constexpr auto kBlocks = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&transform_rows<kIndex + 1>...};
  }(std::make_integer_sequence<int, kMostRows>());
  for (int64_t first = 0; first < matrix.rows; from.ahead = 0) {
    const int64_t left = matrix.rows - first;
    const int64_t count = ceil_div(left, ceil_div(left, kMostRows));
    kBlocks[count - 1](&matrix.values[first * matrix.columns], matrix.columns, lines, from, to);
    first += count;
    to.data += count * to.step;
  }
}

// to = matrix · from · matrixᵀ
class Transform {
 public:
  explicit Transform(const SmallMatrix& matrix) : matrix_(matrix), half_(matrix.rows * matrix.columns * kPanel) {}

  void operator()(const Grid& from, const Grid& to) const {
    transform_axis(matrix_, matrix_.columns, from, {half_.get(), kPanel, matrix_.rows * kPanel});
    transform_axis(matrix_, matrix_.rows, {half_.get(), matrix_.rows * kPanel, kPanel},
                   {to.data, to.line_step, to.step, to.ahead});
  }

 private:
  const SmallMatrix& matrix_;
  const Scratch half_;
};

// Where one panel of one tile of `side` pixels lies in its array.
class Window {
 public:
  Window(const Tiling& tiling, int64_t side, int64_t tile, int64_t panel) : tiling_(tiling), side_(side) {
    const int64_t phase_panels = ceil_div(tiling.channels, kPanel);
    const int64_t phase = panel / phase_panels;
    const int64_t down = tile / tiling.tiles_across % tiling.tiles_down;
    const int64_t across = tile % tiling.tiles_across;
    first_channel = panel % phase_panels * kPanel;
    channels = std::min(kPanel, tiling.channels - first_channel);
    covered_rows = down > 0 ? side - tiling.step : 0;
    covered_columns = across > 0 ? side - tiling.step : 0;
    top_ = down * tiling.step * tiling.stride + phase / tiling.stride - tiling.padding;
    left_ = across * tiling.step * tiling.stride + phase % tiling.stride - tiling.padding;
    image_top_ = tile / (tiling.tiles_down * tiling.tiles_across) * tiling.height;
  }

  bool is_inside() const {
    const int64_t reach = (side_ - 1) * tiling_.stride;
    return top_ >= 0 && left_ >= 0 && top_ + reach < tiling_.height && left_ + reach < tiling_.width;
  }

  // Calls visit(row, column, offset in the array) for those pixels of the tile that are not padding.
  template <class Visit>
  HWY_INLINE void for_each_pixel(const Visit& visit) const {
    const int64_t stride = tiling_.stride;
    const int64_t first_column = left_ < 0 ? ceil_div(-left_, stride) : 0;
    const int64_t columns = std::min(side_, ceil_div(tiling_.width - left_, stride));
    const int64_t column_step = stride * tiling_.channels;
    for (int64_t row = 0, y = top_; row < side_ && y < tiling_.height; ++row, y += stride) {
      if (y < 0) continue;
      const int64_t start = ((image_top_ + y) * tiling_.width + left_) * tiling_.channels + first_channel;
      for (int64_t column = first_column; column < columns; ++column) visit(row, column, start + column * column_step);
    }
  }

  int64_t first_channel;
  int64_t channels;
  // By earlier tiles.
  int64_t covered_rows;
  int64_t covered_columns;

 private:
  const Tiling& tiling_;
  int64_t side_;
  int64_t top_;
  int64_t left_;
  int64_t image_top_;
};

// Panels vary fastest, so the next one is usually beside this.
HWY_INLINE void prefetch_next_panel(const Values& values, int64_t at) {
  if (values.bf16) return prefetch_to_l2(static_cast<const hwy::bfloat16_t*>(values.data) + at + kPanel);
  prefetch_panel(static_cast<const float*>(values.data) + at + kPanel);
}

// The planes' panels of one tile, on a grid of `side`.
Grid plane_grid(const PlaneMatrices& planes, int64_t side, int64_t row, int64_t panel, int64_t first_panel,
                int64_t last_panel) {
  const int64_t ahead = panel + 1 < last_panel ? planes.rows : (first_panel - panel) * planes.rows + 1;
  return {planes.data + (panel * planes.rows + row) * kPanel, side * planes.plane_step, planes.plane_step,
          ahead * kPanel};
}

HWY_NOINLINE void gather(const ToPlanes& pass, int64_t row, int64_t panel, float* tile) {
  const int64_t side = pass.matrix.columns;
  if (row >= pass.to.tiles) return static_cast<void>(std::fill_n(tile, side * side * kPanel, 0.0F));
  const Window window(pass.from, side, pass.to.first_tile + row, pass.to.first_panel + panel);
  if (!window.is_inside()) std::fill_n(tile, side * side * kPanel, 0.0F);
  const Values values = pass.from.values;
  const Values activated = pass.activated;
  const Activation activation = pass.activation;
  Panel sum = Panel::all(0);
  window.for_each_pixel([&](int64_t y, int64_t x, int64_t at) FLASHCAPS_INLINE_LAMBDA {
    Panel pixel = load_panel(values, at, window.channels);
    prefetch_next_panel(values, at);
    if (activation != Activation::kNone) {
      pixel = activation_backward(pixel, load_panel(activated, at, window.channels), activation);
      prefetch_next_panel(activated, at);
    }
    pixel.store(tile + (y * side + x) * kPanel);
    sum = sum + pixel;
  });
  if (pass.tile_sums != nullptr) sum.store(pass.tile_sums + (row * pass.to.panels + panel) * kPanel);
}

HWY_NOINLINE void scatter(const FromPlanes& pass, int64_t row, int64_t panel, const float* tile) {
  const int64_t side = pass.matrix.rows;
  const Window window(pass.to, side, pass.from.first_tile + row, pass.from.first_panel + panel);
  const Values values = pass.to.values;
  const Activation activation = pass.activation;
  const int64_t covered_rows = pass.add ? side : window.covered_rows;
  const Panel bias = load_bias(pass.bias, window.first_channel, window.channels);
  window.for_each_pixel([&](int64_t y, int64_t x, int64_t at) FLASHCAPS_INLINE_LAMBDA {
    const Panel start = y < covered_rows || x < window.covered_columns ? load_panel(values, at, window.channels) : bias;
    store_panel(activate(start + Panel::load(tile + (y * side + x) * kPanel), activation), values, at, window.channels);
    prefetch_next_panel(values, at);
  });
}

// Whether the compiled transforms can read and write the array where it lies.
bool is_plain(const Tiling& tiling, const SmallMatrix& matrix, Activation activation) {
  return matrix.is_compiled && activation == Activation::kNone && tiling.stride == 1;
}

// Points each pixel of a tile into the array, or at `outside` if it is padding.
template <int kSide>
HWY_INLINE void find_pixels(const Window& window, const Values& values, void* outside, void* (&pixels)[kSide][kSide]) {
  std::fill_n(&pixels[0][0], kSide * kSide, outside);
  window.for_each_pixel([&](int64_t y, int64_t x, int64_t at) FLASHCAPS_INLINE_LAMBDA {
    pixels[y][x] = static_cast<char*>(values.data) + at * (values.bf16 ? 2 : 4);
  });
}

template <int kSide, bool kBf16>
HWY_NOINLINE void compiled_to_planes(const ToPlanes& pass, int64_t first_row, int64_t last_row) {
  const PlaneMatrices planes = pass.to;
  const Scratch zeros = Scratch::zeros(planes.panels * kPanel);
  const int64_t next_tile = pass.from.step * pass.from.channels - kPanel;
  for (int64_t row = first_row; row < last_row; ++row) {
    void* pixels[kSide][kSide];
    const Window window(pass.from, kSide, planes.first_tile + row, planes.first_panel);
    find_pixels(window, pass.from.values, zeros.get(), pixels);
    if (row >= planes.tiles) std::fill_n(&pixels[0][0], kSide * kSide, zeros.get());
    for_panels(0, planes.panels, pass.from.channels - window.first_channel,
               [&](int64_t panel, auto count) FLASHCAPS_INLINE_LAMBDA {
                 const Grid to = plane_grid(planes, 6, row, panel, 0, planes.panels);
                 winograd_transform<kSide, true>(
                     [&](int y, int x) FLASHCAPS_INLINE_LAMBDA {
                       prefetch_next_panel({pixels[y][x], kBf16}, panel * kPanel + next_tile);
                       return load_panel({pixels[y][x], kBf16}, panel * kPanel, count);
                     },
                     [&](int y, int x, const Panel& value) FLASHCAPS_INLINE_LAMBDA {
                       float* at = to.data + y * to.step + x * to.line_step;
                       prefetch_panel(at + to.ahead);
                       value.store(at);
                     });
               });
  }
}

template <int kSide, bool kBf16>
HWY_NOINLINE void compiled_from_planes(const FromPlanes& pass, int64_t first_row, int64_t last_row, int64_t first_panel,
                                       int64_t last_panel) {
  const PlaneMatrices planes = pass.from;
  const Scratch unused = Scratch::zeros(planes.panels * kPanel);
  for (int64_t row = first_row; row < last_row; ++row) {
    const Window window(pass.to, kSide, planes.first_tile + row, planes.first_panel);
    const int64_t covered_rows = pass.add ? kSide : window.covered_rows;
    const int64_t covered_columns = window.covered_columns;
    void* pixels[kSide][kSide];
    find_pixels(window, pass.to.values, unused.get(), pixels);
    for_panels(first_panel, last_panel, pass.to.channels - window.first_channel,
               [&](int64_t panel, auto count) FLASHCAPS_INLINE_LAMBDA {
                 const Grid from = plane_grid(planes, 6, row, panel, first_panel, last_panel);
                 const Panel bias = load_bias(pass.bias, window.first_channel + panel * kPanel, count);
                 winograd_transform<kSide, false>(
                     [&](int y, int x) FLASHCAPS_INLINE_LAMBDA {
                       const float* at = from.data + y * from.step + x * from.line_step;
                       prefetch_panel(at + from.ahead);
                       return Panel::load(at);
                     },
                     [&](int y, int x, const Panel& value) FLASHCAPS_INLINE_LAMBDA {
                       const bool adds = y < covered_rows || x < covered_columns;
                       const Values pixel{pixels[y][x], kBf16};
                       store_panel(value + (adds ? load_panel(pixel, panel * kPanel, count) : bias), pixel,
                                   panel * kPanel, count);
                     });
               });
  }
}

// body(side, whether bf16), both as constants
template <class Body>
HWY_INLINE void with_constants(int64_t side, const Values& values, const Body& body) {
  unrolled<3>([&](auto index) FLASHCAPS_INLINE_LAMBDA {
    const std::integral_constant<int, std::array{3, 4, 6}[index]> constant;
    if (side == constant) values.bf16 ? body(constant, std::true_type()) : body(constant, std::false_type());
  });
}

}  // namespace

void transform_tiles(const ToPlanes& pass, int64_t first_row, int64_t last_row) {
  const int64_t side = pass.matrix.columns;
  if (is_plain(pass.from, pass.matrix, pass.activation) && pass.tile_sums == nullptr) {
    return with_constants(side, pass.from.values, [&](auto constant, auto bf16) HWY_ATTR {
      compiled_to_planes<constant(), bf16()>(pass, first_row, last_row);
    });
  }
  const Scratch tile(side * side * kPanel);
  const Transform transform(pass.matrix);
  for (int64_t row = first_row; row < last_row; ++row) {
    for (int64_t panel = 0; panel < pass.to.panels; ++panel) {
      gather(pass, row, panel, tile.get());
      transform({tile.get(), side * kPanel, kPanel},
                plane_grid(pass.to, pass.matrix.rows, row, panel, 0, pass.to.panels));
    }
  }
}

void transform_planes(const FromPlanes& pass, int64_t first_row, int64_t last_row, int64_t first_panel,
                      int64_t last_panel) {
  const int64_t side = pass.matrix.rows;
  if (is_plain(pass.to, pass.matrix, pass.activation)) {
    return with_constants(side, pass.to.values, [&](auto constant, auto bf16) HWY_ATTR {
      compiled_from_planes<constant(), bf16()>(pass, first_row, last_row, first_panel, last_panel);
    });
  }
  const Scratch tile(side * side * kPanel);
  const Transform transform(pass.matrix);
  for (int64_t row = first_row; row < last_row; ++row) {
    for (int64_t panel = first_panel; panel < last_panel; ++panel) {
      transform(plane_grid(pass.from, pass.matrix.columns, row, panel, first_panel, last_panel),
                {tile.get(), side * kPanel, kPanel});
      scatter(pass, row, panel, tile.get());
    }
  }
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(transform_tiles);
HWY_EXPORT(transform_planes);

void to_planes(const ToPlanes& pass, int64_t first_row, int64_t last_row) {
  HWY_DYNAMIC_DISPATCH(transform_tiles)(pass, first_row, last_row);
}

void from_planes(const FromPlanes& pass, int64_t first_row, int64_t last_row, int64_t first_panel, int64_t last_panel) {
  HWY_DYNAMIC_DISPATCH(transform_planes)(pass, first_row, last_row, first_panel, last_panel);
}

}  // namespace flashcaps::kernels
#endif
