// Building blocks of the SIMD kernels. Highway includes this once for each instruction set, hence the toggling guard.
#if defined(FLASHCAPS_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_SIMD_INL_H
#undef FLASHCAPS_SIMD_INL_H
#else
#define FLASHCAPS_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <initializer_list>
#include <numbers>
#include <type_traits>

// Loops over an array of vectors must unroll fully, or the array leaves the registers.
#define FLASHCAPS_UNROLL _Pragma("GCC unroll 16")
#define FLASHCAPS_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
inline constexpr int64_t kVectorLanes = hn::MaxLanes(Floats());
inline constexpr int64_t kLineFloats = 16;  // In a cache line.
inline constexpr int kRegisters = HWY_ARCH_X86 && kVectorLanes < 16 ? 16 : 32;

HWY_INLINE void prefetch_to_l2(const void* at) { __builtin_prefetch(at, 0, 2); }

// Several vectors used as one. Loads are scarcer than multipliers, and a wide pack feeds more products from each
// broadcast scalar.
template <int kVectors>
struct Pack {
  using Vector = hn::Vec<Floats>;
  static constexpr int64_t kLanes = kVectors * kVectorLanes;

  Vector parts[kVectors];

  template <class Part>
  static HWY_INLINE Pack from(const Part& part) {
    Pack pack;
    FLASHCAPS_UNROLL
    for (int i = 0; i < kVectors; ++i) pack.parts[i] = part(i);
    return pack;
  }
  static HWY_INLINE Pack all(float value) {
    return from([&](int) FLASHCAPS_INLINE_LAMBDA { return hn::Set(Floats(), value); });
  }
  static HWY_INLINE Pack all_pairs(const float* pair) {
    double bits = 0;
    hwy::CopyBytes<sizeof(bits)>(pair, &bits);
    return from([&](int) FLASHCAPS_INLINE_LAMBDA {
      return hn::BitCast(Floats(), hn::Set(hn::Repartition<double, Floats>(), bits));
    });
  }
  static HWY_INLINE Pack load(const float* at) {
    return from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::LoadU(Floats(), at + i * kVectorLanes); });
  }
  HWY_INLINE void store(float* at) const {
    FLASHCAPS_UNROLL
    for (int i = 0; i < kVectors; ++i) hn::StoreU(parts[i], Floats(), at + i * kVectorLanes);
  }

  HWY_INLINE Pack operator+(const Pack& other) const {
    return from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::Add(parts[i], other.parts[i]); });
  }
  HWY_INLINE Pack operator-(const Pack& other) const {
    return from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::Sub(parts[i], other.parts[i]); });
  }
  HWY_INLINE Pack operator*(const Pack& other) const {
    return from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::Mul(parts[i], other.parts[i]); });
  }
  HWY_INLINE Pack operator/(const Pack& other) const {
    return from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::Div(parts[i], other.parts[i]); });
  }
  HWY_INLINE Pack max(const Pack& other) const {
    return from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::Max(parts[i], other.parts[i]); });
  }
  HWY_INLINE Pack sqrt() const {
    return from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::Sqrt(parts[i]); });
  }
  // *this + a × b
  HWY_INLINE Pack plus_product(const Pack& a, const Pack& b) const {
    return from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::MulAdd(a.parts[i], b.parts[i], parts[i]); });
  }
};

// e^x for x ≤ 0 (in fact up to 88), or with kMinusOne e^x - 1, to about 1e-6 of itself. Below e^-40 counts as zero,
// which keeps later products out of the slow subnormal range. Highway's Exp covers the whole range, in twice the
// instructions.
template <bool kMinusOne = false, int kVectors>
HWY_INLINE Pack<kVectors> exp_of_negative(const Pack<kVectors>& x) {
  using P = Pack<kVectors>;
  // Adding 1.5 × 2^23 + 127 rounds to an integer, and leaves the biased exponent of its power of two in the low bits.
  const P rounder = P::all(12583039.0F);
  const P shifted = rounder.plus_product(x, P::all(std::numbers::log2e_v<float>));
  const P rest = x.plus_product(rounder - shifted, P::all(std::numbers::ln2_v<float>));
  P series = P::all(1.0F / 720);
  FLASHCAPS_UNROLL
  for (const float factor : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F}) {
    series = P::all(factor).plus_product(series, rest);
  }
  const P power = P::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
    return hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted.parts[i])));
  });
  const P result = (kMinusOne ? power - P::all(1) : power).plus_product(power, series * rest);
  return P::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
    const auto vanishes = hn::Lt(x.parts[i], hn::Set(Floats(), -40.0F));
    return hn::IfThenElse(vanishes, hn::Set(Floats(), kMinusOne ? -1.0F : 0.0F), result.parts[i]);
  });
}

// The heart of every kernel, a small matrix product held in registers:
// rows[r] = Σ over j < depth of scalars[r * row_step + j * depth_step] × the pack at packs + j * pack_step.
// A depth known at compile time (kDepth) is unrolled. With kPairs, each broadcast repeats two neighbouring scalars.
template <int kDepth = 0, bool kPairs = false, class P, int kRows>
HWY_INLINE void products(P (&rows)[kRows], int64_t depth, const float* scalars, int64_t row_step, int64_t depth_step,
                         const float* packs, int64_t pack_step) {
  const auto add = [&](int64_t j, auto is_first) FLASHCAPS_INLINE_LAMBDA {
    const P pack = P::load(packs + j * pack_step);
    FLASHCAPS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const float* at = scalars + r * row_step + j * depth_step;
      const P scalar = kPairs ? P::all_pairs(at) : P::all(*at);
      rows[r] = is_first ? scalar * pack : rows[r].plus_product(scalar, pack);
    }
  };
  add(0, std::true_type());
  if constexpr (kDepth > 0) {
    FLASHCAPS_UNROLL
    for (int j = 1; j < kDepth; ++j) add(j, std::false_type());
  } else {
    for (int64_t j = 1; j < depth; ++j) add(j, std::false_type());
  }
}

// The sum of each vector's lanes, in order. Each round halves the vectors, until kLeft remain.
template <int kLeft, int kCount>
HWY_INLINE Pack<kLeft> lane_sums(const Pack<kCount>& vectors) {
  if constexpr (kCount == kLeft) {
    return vectors;
  } else {
    return lane_sums<kLeft>(Pack<kCount / 2>::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
      const auto low = vectors.parts[2 * i], high = vectors.parts[2 * i + 1];
      return hn::Add(hn::ConcatEven(Floats(), high, low), hn::ConcatOdd(Floats(), high, low));
    }));
  }
}

// Each round of unzipping rotates the bits of an element's index by one, so log₂(lanes) rounds swap row and column.
HWY_INLINE void transpose_square(const float* from, int64_t from_step, float* to, int64_t to_step) {
  const Floats tag;
#if HWY_TARGET == HWY_AVX2
  // Here an unzipping that crosses a vector's halves takes two instructions. So the loads pair the halves up, and two
  // rounds of zipping within them do the rest.
  const hn::Half<Floats> half;
  FLASHCAPS_UNROLL
  for (int column = 0; column < 8; column += 4) {
    auto rows = Pack<4>::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
      const float* at = from + i * from_step + column;
      return hn::Combine(tag, hn::LoadU(half, at + 4 * from_step), hn::LoadU(half, at));
    });
    FLASHCAPS_UNROLL
    for (int round = 0; round < 2; ++round) {
      rows = Pack<4>::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
        return i % 2 == 0 ? hn::InterleaveLower(tag, rows.parts[i / 2], rows.parts[i / 2 + 2])
                          : hn::InterleaveUpper(tag, rows.parts[i / 2], rows.parts[i / 2 + 2]);
      });
    }
    FLASHCAPS_UNROLL
    for (int i = 0; i < 4; ++i) hn::StoreU(rows.parts[i], tag, to + (column + i) * to_step);
  }
#else
  using Square = Pack<kVectorLanes>;
  Square square = Square::from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::LoadU(tag, from + i * from_step); });
  FLASHCAPS_UNROLL
  for (int round = 1; round < kVectorLanes; round *= 2) {
    square = Square::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
      const int64_t low = 2 * (i % (kVectorLanes / 2));
      return i < kVectorLanes / 2 ? hn::ConcatEven(tag, square.parts[low + 1], square.parts[low])
                                  : hn::ConcatOdd(tag, square.parts[low + 1], square.parts[low]);
    });
  }
  FLASHCAPS_UNROLL
  for (int i = 0; i < kVectorLanes; ++i) hn::StoreU(square.parts[i], tag, to + i * to_step);
#endif
}

// from [rows,columns] -> to [columns,rows]. The steps are from one row to the next.
HWY_INLINE void transpose(const float* from, int64_t from_step, int64_t rows, int64_t columns, float* to,
                          int64_t to_step) {
  if (rows < kVectorLanes || columns < kVectorLanes) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) to[column * to_step + row] = from[row * from_step + column];
    }
    return;
  }
  // The last squares overlap those before them.
  for (int64_t next_row = 0; next_row < rows; next_row += kVectorLanes) {
    const int64_t row = HWY_MIN(next_row, rows - kVectorLanes);
    for (int64_t next_column = 0; next_column < columns; next_column += kVectorLanes) {
      const int64_t column = HWY_MIN(next_column, columns - kVectorLanes);
      transpose_square(from + row * from_step + column, from_step, to + column * to_step + row, to_step);
    }
  }
}

// Covers [first, count) with body(first, size): blocks of kLargest, then of two and one. `size` is a compile-time
// constant, so that the body can hold a block in registers.
template <int kLargest, class Body>
HWY_INLINE void for_blocks(int64_t count, const Body& body, int64_t first = 0) {
  for (; first + kLargest <= count; first += kLargest) body(first, std::integral_constant<int, kLargest>());
  if constexpr (kLargest > 1) for_blocks<(kLargest > 2 ? 2 : 1)>(count, body, first);
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
