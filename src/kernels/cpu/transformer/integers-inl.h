// Rounding to integers, and their matrix products. Highway includes this once for each instruction set.
//
// Every matrix is cut into panels of 16 columns, [rows,16], where a column is a token or one output's weights. All that
// is done to a column is then done lane by lane, so that no result depends on the length of a vector.
#if defined(FLASHCAPS_INTEGERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_INTEGERS_INL_H
#undef FLASHCAPS_INTEGERS_INL_H
#else
#define FLASHCAPS_INTEGERS_INL_H
#endif

#include <cmath>

#include "kernels/cpu/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

inline constexpr int64_t kColumns = 16;
inline constexpr int kVectorsInRow = kColumns / kVectorLanes;
// So many panels of tokens share each weight that is loaded.
inline constexpr int kMostPanelsInTile = kVectorsInRow == 1 ? 3 : 1;

// No sum of so many products of two integers up to this can leave 32 bits.
inline float largest_for(int64_t depth) { return std::floor(std::sqrt(INT32_MAX / static_cast<double>(depth))); }

// Panels of integers, one after another. Each has a row of the columns' scales, a row of first values for their sums,
// and then rows of 32-bit words, each of which holds four bytes or two halves of a column.
struct Rounded {
  float* data;
  int64_t depth;  // Of the matrix before it was packed into words.
  bool is_in_bytes;

  int64_t word_rows() const { return depth / (is_in_bytes ? 4 : 2); }
  int64_t panel_size() const { return (2 + word_rows()) * kColumns; }
  Rounded from(int64_t panel) const { return {data + panel * panel_size(), depth, is_in_bytes}; }
  float* scales() const { return data; }
  float* first_sums() const { return data + kColumns; }
  float* words() const { return data + 2 * kColumns; }
};

HWY_INLINE Lanes magnitude(const Lanes& x) { return {hn::Abs(x.parts[0])}; }
HWY_INLINE Lanes square_root(const Lanes& x) { return {hn::Sqrt(x.parts[0])}; }

HWY_INLINE Lanes peak_of(const float* x, int64_t depth) {
  Pack<2> peaks = Pack<2>::all(0);
  for (int64_t row = 0; row < depth; row += 2) {
    peaks = peaks.max(Pack<2>::from(
        [&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::Abs(hn::LoadU(Floats(), x + (row + i) * kColumns)); }));
  }
  return {hn::Max(peaks.parts[0], peaks.parts[1])};
}

enum class Side : uint8_t { kWeights, kTokens };

// Rounds one vector's columns of x, from `lane` on, so that each one's `peak` becomes `largest`. The bytes of tokens
// are raised by 128, which the first sums of the weights take off again.
HWY_INLINE void round_columns(const float* x, int64_t lane, const Lanes& peak, float largest, Side side,
                              const Rounded& to) {
  const Lanes bounded = peak.max(Lanes::all(1e-20F));
  const Lanes factor = Lanes::all(largest) / bounded;
  (bounded / Lanes::all(largest)).store(to.scales() + lane);
  const Lanes rounder = Lanes::all(to.is_in_bytes && side == Side::kTokens ? kRounder + 128 : kRounder);
  float* const words = to.words() + lane;
  const auto pack = [&]<int kParts>() FLASHCAPS_INLINE_LAMBDA {
    for (int64_t row = 0, rows = to.word_rows(); row < rows; ++row) {
      word_of<kParts>([&](int part) FLASHCAPS_INLINE_LAMBDA {
        return rounder.plus_product(Lanes::load(x + (row * kParts + part) * kColumns + lane), factor);
      }).store(words + row * kColumns);
    }
  };
  to.is_in_bytes ? pack.template operator()<4>() : pack.template operator()<2>();
  auto excess = hn::Zero(Words());
  for (int64_t row = 0; to.is_in_bytes && side == Side::kWeights && row < to.word_rows(); ++row) {
    excess = plus_products<true>(excess, hn::Set(Words(), static_cast<int32_t>(0x80808080)),
                                 bits_of(Lanes::load(words + row * kColumns)));
  }
  with_bits(hn::Neg(excess)).store(to.first_sums() + lane);
}

HWY_INLINE void round_panel(const float* x, float largest, Side side, const Rounded& to) {
  for (int64_t lane = 0; lane < kColumns; lane += kVectorLanes)
    round_columns(x, lane, peak_of(x + lane, to.depth), largest, side, to);
}

// The Hadamard transform of eight rows, unnormalised.
template <class Row, class Keep>
HWY_INLINE void transform_eight(const Row& row, const Keep& keep) {
  Lanes rows[8];
  FLASHCAPS_UNROLL
  for (int at = 0; at < 8; ++at) rows[at] = row(at);
  FLASHCAPS_UNROLL
  for (int half = 1; half < 8; half *= 2) {
    FLASHCAPS_UNROLL
    for (int at = 0; at < 8; ++at) {
      if ((at & half) != 0) continue;
      const Lanes sum = rows[at] + rows[at + half];
      rows[at + half] = rows[at] - rows[at + half];
      rows[at] = sum;
    }
  }
  FLASHCAPS_UNROLL
  for (int at = 0; at < 8; ++at) keep(at, rows[at]);
}

// A few channels of a transformer are far larger than the rest, and would take all the bits. So tokens and weights are
// both rotated before they are rounded, which spreads each channel over 64 and multiplies their product by 64 (as in
// QuaRot, Ashkboos et al. 2024). `row`(index) gives the values; `work` is a panel of floats, and may be where they are.
inline constexpr int64_t kRotatedRows = 64;
template <class Row>
HWY_INLINE void rotate_and_round(const Row& row, float* work, int64_t lane, float largest, Side side,
                                 const Rounded& to) {
  Lanes peak = Lanes::all(0);
  for (int64_t first = 0, depth = to.depth; first < depth; first += kRotatedRows) {
    float* const rows = work + first * kColumns + lane;
    for (int64_t base = 0; base < kRotatedRows; base += 8) {
      transform_eight([&](int at) FLASHCAPS_INLINE_LAMBDA { return row(first + base + at); },
                      [&](int at, const Lanes& x) FLASHCAPS_INLINE_LAMBDA { x.store(rows + (base + at) * kColumns); });
    }
    for (int64_t base = 0; base < 8; ++base) {
      Lanes own = Lanes::all(0);
      transform_eight([&](int at) FLASHCAPS_INLINE_LAMBDA { return Lanes::load(rows + (base + 8 * at) * kColumns); },
                      [&](int at, const Lanes& x) FLASHCAPS_INLINE_LAMBDA {
                        x.store(rows + (base + 8 * at) * kColumns);
                        own = own.max(magnitude(x));
                      });
      peak = peak.max(own);
    }
  }
  round_columns(work, lane, peak, largest, side, to);
}

// result [panel of tokens,outputs,16] = weightsᵀ · tokens + bias
struct IntegerProduct {
  Rounded weights;
  int64_t outputs;  // Whole panels of them.
  Rounded tokens;
  float* result;
  int64_t result_step;  // From one panel of tokens to the next.
  const float* bias = nullptr;
  bool add = false;  // To what the result holds.
};

template <bool kInBytes, int kPanels, int kRows>
HWY_INLINE void multiply_outputs(const IntegerProduct& product, int64_t panel, int64_t first) {
  constexpr int kVectors = kPanels * kVectorsInRow;
  const Rounded weights = product.weights.from(panel);
  const int64_t token_step = product.tokens.panel_size();
  const auto offset = [](int vector, int64_t panel_step) {
    return vector / kVectorsInRow * panel_step + vector % kVectorsInRow * kVectorLanes;
  };
  hn::Vec<Words> sums[kRows][kVectors];
  FLASHCAPS_UNROLL
  for (int row = 0; row < kRows; ++row) {
    FLASHCAPS_UNROLL
    for (auto& sum : sums[row]) sum = bits_of(Lanes::all(weights.first_sums()[first + row]));
  }
  const float* scalars = weights.words() + first;
  const float* vectors = product.tokens.words();
  // The first rows of a panel fetch the next panel, which comes from far.
  const int64_t ahead = weights.panel_size();
  for (const float* end = scalars + weights.word_rows() * kColumns; scalars != end;) {
    hn::Vec<Words> tokens[kVectors];
    FLASHCAPS_UNROLL
    for (int at = 0; at < kVectors; ++at) tokens[at] = bits_of(Lanes::load(vectors + offset(at, token_step)));
    prefetch_to_l2(scalars + ahead);
    FLASHCAPS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto weight = bits_of(Lanes::all(scalars[row]));
      FLASHCAPS_UNROLL
      for (int at = 0; at < kVectors; ++at) sums[row][at] = plus_products<kInBytes>(sums[row][at], tokens[at], weight);
    }
    scalars += kColumns;
    vectors += kColumns;
  }
  const auto [_, outputs, of_tokens, result, result_step, biases, add] = product;
  FLASHCAPS_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const int64_t output = panel * kColumns + first + row;
    const Lanes scale = Lanes::all(weights.scales()[first + row]);
    const Lanes bias = Lanes::all(biases != nullptr ? biases[output] : 0);
    FLASHCAPS_UNROLL
    for (int at = 0; at < kVectors; ++at) {
      float* to = result + output * kColumns + offset(at, result_step);
      const Lanes value = bias.plus_product({hn::ConvertTo(Floats(), sums[row][at])},
                                            scale * Lanes::load(of_tokens.scales() + offset(at, token_step)));
      (add ? value + Lanes::load(to) : value).store(to);
    }
  }
}

template <bool kInBytes, int kPanels = kMostPanelsInTile>
HWY_NOINLINE void multiply_tile(const IntegerProduct& product, int64_t panels) {
  if constexpr (kPanels > 1) {
    if (panels < kPanels) return multiply_tile<kInBytes, kPanels - 1>(product, panels);
  }
  // As many rows as the registers hold, beside the tokens, a weight and a product.
  for (int64_t panel = 0; panel < product.outputs / kColumns; ++panel) {
    if constexpr (kVectorsInRow == 2) {
      multiply_outputs<kInBytes, kPanels, 6>(product, panel, 0);
      for (int64_t first = 6; first < kColumns; first += 5)
        multiply_outputs<kInBytes, kPanels, 5>(product, panel, first);
    } else {
      constexpr int kRows = kVectorsInRow == 1 ? 8 : kRegisters / 8;
      for (int64_t first = 0; first < kColumns; first += kRows)
        multiply_outputs<kInBytes, kPanels, kRows>(product, panel, first);
    }
  }
}

// For up to kMostPanelsInTile panels of tokens.
HWY_INLINE void multiply(const IntegerProduct& product, int64_t panels) {
  product.weights.is_in_bytes ? multiply_tile<true>(product, panels) : multiply_tile<false>(product, panels);
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
