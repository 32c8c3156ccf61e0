#include "kernels/cpu/routing/squash.h"

#include <algorithm>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/routing/squash.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/routing/rows-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

using Vector = Pack<1>;

// squash(s) = factor × s. The slope is that of the factor's logarithm by |s|², which neither overflows nor vanishes.
struct Gain {
  Vector factor;
  Vector slope;
};

HWY_INLINE Gain gain_of(SquashKind kind, const Vector& square) {
  const Vector one = Vector::all(1), half = Vector::all(0.5F);
  if (kind == SquashKind::kSmoothed) {
    const Vector smoothed = square + Vector::all(kSquashEpsilon);
    return {square / (one + square) / smoothed.sqrt(),
            one / (square + Vector::all(1e-30F)) / (one + square) - half / smoothed};
  }
  const Vector padded = square + Vector::all(kLengthEpsilon);
  const Vector length = padded.sqrt();
  if (kind == SquashKind::kUnit) return {one / length, Vector::all(-0.5F) / padded};
  if (kind == SquashKind::kExp) {
    const Vector rise = Vector::all(0) - exp_of_negative<true>(Vector::all(0) - length);
    return {rise / length, half / padded * (length * (one - rise) / rise - one)};
  }
  const Vector divisor = (kind == SquashKind::kHalf ? half : one) + padded;
  return {length / divisor, half / padded - one / divisor};
}

HWY_INLINE Gain gain_of(const Squashing& squashing, const Vector& square) {
  const Gain gain = gain_of(squashing.kind, square);
  if (!squashing.to_direction) return gain;
  const Vector epsilon = Vector::all(kLengthEpsilon);
  const Vector padded = gain.factor * square * gain.factor + epsilon;
  const Vector factor = gain.factor / padded.sqrt();
  return {factor, epsilon / padded * gain.slope - Vector::all(0.5F) * factor * factor};
}

// Calls body(offset of the first, how many, their gains, dot) for a vector's worth of parents at a time. dot(array)
// gives their sums' products with the rows of that array.
template <class Body>
HWY_INLINE void for_parents(const Squashing& squashing, const Body& body) {
  const int64_t dims = squashing.dims;
  for (int64_t first = 0; first < squashing.count; first += kVectorLanes) {
    const int64_t count = std::min(kVectorLanes, squashing.count - first);
    const auto dot = [&](const float* array) FLASHCAPS_INLINE_LAMBDA {
      const auto whole = [&](int64_t i) FLASHCAPS_INLINE_LAMBDA { return i * dims; };
      const auto some = [&](int64_t i) FLASHCAPS_INLINE_LAMBDA { return std::min(i, count - 1) * dims; };
      const float *left = squashing.sums + first * dims, *right = array + first * dims;
      return count == kVectorLanes ? dot_products(dims, left, whole, right, whole)
                                   : dot_products(dims, left, some, right, some);
    };
    body(first * dims, count, gain_of(squashing, dot(squashing.sums)), dot);
  }
}

}  // namespace

void squash_parents(const Squashing squashing, const float* earlier, float* parents) {
  for_parents(squashing, [&](int64_t at, int64_t count, const Gain& gain, const auto&) FLASHCAPS_INLINE_LAMBDA {
    float factors[kVectorLanes];
    gain.factor.store(factors);
    for (int64_t i = 0; i < count; ++i, at += squashing.dims) {
      for_dims(squashing.dims, [&](int64_t o, auto piece) FLASHCAPS_INLINE_LAMBDA {
        const Vector start = earlier != nullptr ? piece.load(earlier + at + o) : Vector::all(0);
        piece.store(start.plus_product(Vector::all(factors[i]), piece.load(squashing.sums + at + o)), parents + at + o);
      });
    }
  });
}

void squash_gradients(const Squashing squashing, const float* grad_parents, float* grad_sums) {
  for_parents(squashing, [&](int64_t at, int64_t count, const Gain& gain, const auto& dot) FLASHCAPS_INLINE_LAMBDA {
    float factors[kVectorLanes], along[kVectorLanes];
    gain.factor.store(factors);
    (Vector::all(2) * gain.slope * dot(grad_parents)).store(along);
    for (int64_t i = 0; i < count; ++i, at += squashing.dims) {
      for_dims(squashing.dims, [&](int64_t o, auto piece) FLASHCAPS_INLINE_LAMBDA {
        const Vector sum = piece.load(squashing.sums + at + o);
        const Vector grad = piece.load(grad_parents + at + o).plus_product(Vector::all(along[i]), sum);
        piece.store(Vector::all(factors[i]) * grad, grad_sums + at + o);
      });
    }
  });
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(squash_parents);
HWY_EXPORT(squash_gradients);

void squash_forward(const Squashing& squashing, const float* earlier, float* parents) {
  HWY_DYNAMIC_DISPATCH(squash_parents)(squashing, earlier, parents);
}

void squash_backward(const Squashing& squashing, const float* grad_parents, float* grad_sums) {
  HWY_DYNAMIC_DISPATCH(squash_gradients)(squashing, grad_parents, grad_sums);
}

}  // namespace flashcaps::kernels
#endif
