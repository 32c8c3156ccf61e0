// The sizes that the passes of sweeps.h fix at compile time. Highway includes this once for each instruction set.
#if defined(FLASHCAPS_LAYOUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_LAYOUT_INL_H
#undef FLASHCAPS_LAYOUT_INL_H
#else
#define FLASHCAPS_LAYOUT_INL_H
#endif

#include "kernels/cpu/routing/sweeps.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

// A block is two vectors of samples; a single one serves batches that fit in it.
inline constexpr int kBlockVectors = 2;

inline constexpr int64_t kTogether = kRoutingChildren;

inline int64_t lanes(const RoutingShape& shape) {
  return kVectorLanes * (shape.batch <= kVectorLanes ? 1 : kBlockVectors);
}

// What a pass fixes at compile time: the block's width, and the common capsule sizes (0 reads them from the shape).
template <int kVectors, int kIn, int kOut>
struct Layout {
  using Block = Pack<kVectors>;
  static constexpr int kRows = kVectors == 1 ? 8 : kRegisters / 4;  // Of a product held in registers.
  static constexpr int kFixedIn = kIn;
  static constexpr int kFixedOut = kOut;
  static int64_t in(const RoutingShape& shape) { return kIn != 0 ? kIn : shape.in_dims; }
  static int64_t out(const RoutingShape& shape) { return kOut != 0 ? kOut : shape.out_dims; }
};

template <int kVectors, class Body>
HWY_INLINE void with_sizes(const RoutingShape& shape, const Body& body) {
  if (shape.in_dims == 8 && shape.out_dims == 16) return body(Layout<kVectors, 8, 16>());
  body(Layout<kVectors, 0, 0>());
}

template <class Body>
HWY_INLINE void with_layout(const RoutingShape& shape, const Body& body) {
  if (lanes(shape) == kVectorLanes) return with_sizes<1>(shape, body);
  with_sizes<kBlockVectors>(shape, body);
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
