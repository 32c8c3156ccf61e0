// The planes' products in 16-bit integers, which CPUs multiply as fast as bf16. Transforming back magnifies the planes'
// rounding errors fivefold or more, so bf16's eight bits would be too few.
//
// Each row of the left matrix and each column of the right one is scaled to the same length. That keeps eleven bits at
// a depth of 256, and by Cauchy and Schwarz no sum can leave 32 bits. Highway includes this once for each instruction
// set.
#if defined(FLASHCAPS_ROUNDED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_ROUNDED_INL_H
#undef FLASHCAPS_ROUNDED_INL_H
#else
#define FLASHCAPS_ROUNDED_INL_H
#endif

#include "kernels/cpu/conv/panels-inl.h"
#include "kernels/cpu/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

// A matrix whose `lines`, its rows or its columns, are rounded. A word holds two values of one line. It takes no more
// room than its floats did.
struct RoundedLines {
  float* data;
  int64_t lines;
  int64_t depth;

  float* words() const { return data; }
  float* scales() const { return data + lines * depth / 2; }
};

// Stores the scales of lines with these squared lengths, and returns the factors that round them.
template <class P>
HWY_INLINE P factors_of(const P& squares, float* scales) {
  constexpr float kLength = 32766;
  const P scale = (squares + P::all(1e-36F)).sqrt() * P::all(1 / kLength);  // NaN stays NaN.
  scale.store(scales);
  return P::all(1) / scale;
}

HWY_INLINE Lanes word_from(const float* low, const float* high, const Lanes& factor) {
  return word_of<2>([&](int part) FLASHCAPS_INLINE_LAMBDA {
    return Lanes::all(kRounder).plus_product(Lanes::load(part == 0 ? low : high), factor);
  });
}

// matrix [panels,rows,kPanel] -> words [panels,rows,kPanel / 2]. A word joins columns that lie half a panel apart.
HWY_NOINLINE inline void round_rows(const float* matrix, const RoundedLines& to, Lookahead& ahead) {
  const int64_t rows = to.lines, panels = to.depth / 2 / kVectorLanes;
  float* const words = to.words();
  for (int64_t first = 0; first < rows; first += kVectorLanes) {
    const int64_t count = std::min(kVectorLanes, rows - first);
    auto squares = Pack<kVectorLanes>::all(0);
    for (const float* at = matrix + first * kPanel; at < matrix + panels * rows * kPanel; at += rows * kPanel) {
      FLASHCAPS_UNROLL
      for (int row = 0; row < kVectorLanes; ++row) {
        const Panel values = Panel::load(at + (row < count ? row : 0) * kPanel);
        for (const auto& part : values.parts) squares.parts[row] = hn::MulAdd(part, part, squares.parts[row]);
      }
    }
    HWY_ALIGN float factors[kVectorLanes];
    factors_of(lane_sums<1>(squares), to.scales() + first).store(factors);
    for (int64_t panel = 0; panel < panels; ++panel) {
      for (int64_t row = 0, at = panel * rows + first; row < count; ++row, ++at) {
        word_from(matrix + at * kPanel, matrix + at * kPanel + kVectorLanes, Lanes::all(factors[row]))
            .store(words + at * kVectorLanes);
      }
      ahead.advance();
    }
  }
}

// One panel [depth,kPanel] -> words [depth / 2,kPanel], as panel `index` of `to`. A word joins rows kApart apart.
template <int64_t kApart>
HWY_NOINLINE void round_columns_of(const float* panel, const RoundedLines& to, int64_t index = 0) {
  const int64_t pairs = to.depth / 2;
  auto squares = Pack<8>::all(0);
  for (const float* at = panel; at < panel + 2 * pairs * kPanel; at += squares.kLanes)
    squares = squares.plus_product(Pack<8>::load(at), Pack<8>::load(at));
  const Panel total = Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
    return (squares.parts[i] + squares.parts[i + 2]) + (squares.parts[i + 4] + squares.parts[i + 6]);
  });
  const Panel factors = factors_of(total, to.scales() + index * kPanel);
  float* words = to.words() + index * pairs * kPanel;
  for (const float* at = panel; at < panel + 2 * pairs * kPanel; at += 2 * kApart * kPanel, words += kApart * kPanel) {
    FLASHCAPS_UNROLL
    for (int64_t j = 0; j < kApart * kPanel; j += kVectorLanes)
      word_from(at + j, at + kApart * kPanel + j, {factors.parts[j / kVectorLanes % 2]}).store(words + j);
  }
}

// result [left.lines,kPanel] = left · right, or added to it. `left` has rounded rows or, with kTransposed, columns.
template <bool kTransposed>
HWY_NOINLINE void multiply_rounded(float* result, bool add, const RoundedLines& left, const RoundedLines& right,
                                   Lookahead& lookahead) {
  constexpr int kRows = kRegisters / 4;
  constexpr int kUnroll = kPanelRowMultiple / 2;
  const uint64_t rows = left.lines, pairs = left.depth / 2;
  const float *const left_words = left.words(), *const right_words = right.words(), *const scales = left.scales();
  const float* const right_scales = right.scales();
  Lookahead ahead = lookahead;
  for (uint64_t first = 0; first < rows; first += kRows) {
    hn::Vec<Words> sums[2 * kRows];
    FLASHCAPS_UNROLL
    for (auto& sum : sums) sum = hn::Zero(Words());
    for (uint64_t start = 0; start < pairs; start += kUnroll) {
      const float* scalars =
          left_words + (kTransposed ? (first / kPanel * pairs + start) * kPanel + first % kPanel
                                    : (start / kVectorLanes * rows + first) * kVectorLanes + start % kVectorLanes);
      ahead.advance();
      FLASHCAPS_UNROLL
      for (int j = 0; j < kUnroll; ++j) {
        const Panel factor = Panel::load(right_words + (start + j) * kPanel);
        FLASHCAPS_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const auto scalar = bits_of(Lanes::all(scalars[kTransposed ? j * kPanel + r : r * kVectorLanes + j]));
          sums[2 * r] = plus_products<false>(sums[2 * r], scalar, bits_of({factor.parts[0]}));
          sums[2 * r + 1] = plus_products<false>(sums[2 * r + 1], scalar, bits_of({factor.parts[1]}));
        }
      }
    }
    const Panel column_scales = Panel::load(right_scales);
    FLASHCAPS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      float* to = result + (first + r) * kPanel;
      const Panel sum =
          Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::ConvertTo(Floats(), sums[2 * r + i]); }) *
          column_scales * Panel::all(scales[first + r]);
      (add ? Panel::load(to) + sum : sum).store(to);
    }
  }
  lookahead = ahead;
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
