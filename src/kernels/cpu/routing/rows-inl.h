// Passes over capsules whose dimensions fill the lanes. Highway includes this once for each instruction set.
#if defined(FLASHCAPS_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_ROWS_INL_H
#undef FLASHCAPS_ROWS_INL_H
#else
#define FLASHCAPS_ROWS_INL_H
#endif

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

struct WholeVector {
  HWY_INLINE Pack<1> load(const float* at) const { return Pack<1>::load(at); }
  HWY_INLINE void store(const Pack<1>& value, float* at) const { value.store(at); }
};

// The other lanes load as zeros.
struct FirstLanes {
  size_t count;

  HWY_INLINE Pack<1> load(const float* at) const { return {{hn::LoadN(Floats(), at, count)}}; }
  HWY_INLINE void store(const Pack<1>& value, float* at) const { hn::StoreN(value.parts[0], Floats(), at, count); }
};

// The same for half of the lanes, which is quicker than a mask.
struct HalfVector {
  HWY_INLINE Pack<1> load(const float* at) const { return {{hn::ZeroExtendVector(Floats(), hn::LoadU(kHalf, at))}}; }
  HWY_INLINE void store(const Pack<1>& value, float* at) const {
    hn::StoreU(hn::LowerHalf(kHalf, value.parts[0]), kHalf, at);
  }

  static constexpr hn::Half<Floats> kHalf{};
};

// Calls body(first dimension, piece) for each vector's worth of a capsule. The piece loads and stores it.
template <class Body>
HWY_INLINE void for_dims(int64_t dims, const Body& body) {
  int64_t first = 0;
  for (; first + kVectorLanes <= dims; first += kVectorLanes) body(first, WholeVector());
  if (dims - first == kVectorLanes / 2) return body(first, HalfVector());
  if (first < dims) body(first, FirstLanes{static_cast<size_t>(dims - first) % kVectorLanes});
}

// Each round halves the lanes that a row takes.
template <int kRows>
HWY_INLINE hn::Vec<Floats> sum_each(const Pack<1>* rows) {
  if constexpr (kRows == 1) {
    return rows->parts[0];
  } else {
    const auto low = sum_each<kRows / 2>(rows), high = sum_each<kRows / 2>(rows + kRows / 2);
    return hn::Add(hn::ConcatEven(Floats(), high, low), hn::ConcatOdd(Floats(), high, low));
  }
}

// In lane i, the dot product of the capsules at left(i) and right(i).
template <class Left, class Right>
HWY_INLINE Pack<1> dot_products(int64_t dims, const Left& left, const Right& right) {
  Pack<1> sums[kVectorLanes];
  FLASHCAPS_UNROLL
  for (Pack<1>& sum : sums) sum = Pack<1>::all(0);
  for_dims(dims, [&](int64_t o, auto piece) FLASHCAPS_INLINE_LAMBDA {
    FLASHCAPS_UNROLL
    for (int i = 0; i < kVectorLanes; ++i)
      sums[i] = sums[i].plus_product(piece.load(left(i) + o), piece.load(right(i) + o));
  });
  return {{sum_each<kVectorLanes>(sums)}};
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
