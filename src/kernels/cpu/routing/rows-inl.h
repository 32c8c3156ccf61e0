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

// The same for a half or a quarter of the lanes, which is quicker than a mask.
template <class Tag>
struct LowerLanes {
  HWY_INLINE Pack<1> load(const float* at) const {
    return {{hn::ZeroExtendResizeBitCast(Floats(), Tag(), hn::LoadU(Tag(), at))}};
  }
  HWY_INLINE void store(const Pack<1>& value, float* at) const {
    hn::StoreU(hn::ResizeBitCast(Tag(), value.parts[0]), Tag(), at);
  }
};

// Calls body(first dimension, piece) for each vector's worth of a capsule. The piece loads and stores it.
template <class Body>
HWY_INLINE void for_dims(int64_t dims, const Body& body) {
  int64_t first = 0;
  for (; first + kVectorLanes <= dims; first += kVectorLanes) body(first, WholeVector());
  if (dims - first == kVectorLanes / 2) return body(first, LowerLanes<hn::Half<Floats>>());
  if (kVectorLanes == 16 && dims - first == 4) return body(first, LowerLanes<hn::CappedTag<float, 4>>());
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

// Keeps the compiler from taking a pointer's sum apart, and adding it up again for each lane.
HWY_INLINE const float* as_one_address(const float* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// In lane i, the dot product of the capsules at left + left_offset(i) and right + right_offset(i).
template <class LeftOffset, class RightOffset>
HWY_INLINE Pack<1> dot_products(int64_t dims, const float* left, const LeftOffset& left_offset, const float* right,
                                const RightOffset& right_offset) {
  Pack<1> sums[kVectorLanes];
  FLASHCAPS_UNROLL
  for (Pack<1>& sum : sums) sum = Pack<1>::all(0);
  for_dims(dims, [&](int64_t o, auto piece) FLASHCAPS_INLINE_LAMBDA {
    const float *lefts = as_one_address(left + o), *rights = as_one_address(right + o);
    FLASHCAPS_UNROLL
    for (int i = 0; i < kVectorLanes; ++i)
      sums[i] = sums[i].plus_product(piece.load(lefts + left_offset(i)), piece.load(rights + right_offset(i)));
  });
  return {{sum_each<kVectorLanes>(sums)}};
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
