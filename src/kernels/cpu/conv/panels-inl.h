// A panel is two vectors of channels. The convolutions keep a matrix as [columns / kPanel, rows, kPanel], with the
// rows padded to a multiple of kPanelRowMultiple. Highway includes this once for each instruction set.
#if defined(FLASHCAPS_PANELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_PANELS_INL_H
#undef FLASHCAPS_PANELS_INL_H
#else
#define FLASHCAPS_PANELS_INL_H
#endif

#include "kernels/cpu/conv/conv.h"
#include "kernels/cpu/conv/passes.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

using Panel = Pack<2>;
inline constexpr int64_t kPanel = Panel::kLanes;

HWY_INLINE void prefetch_panel(const float* at) {
  for (int64_t line = 0; line < kPanel; line += kLineFloats) prefetch_to_l2(at + line);
}

using Halves = hn::Rebind<hwy::bfloat16_t, Floats>;

// A whole vector goes without a mask, which is faster on AMD's CPUs.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_at_most(Tag tag, const hn::TFromD<Tag>* from, int64_t count) {
  return count >= kVectorLanes ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
}

template <class Tag>
HWY_INLINE void store_at_most(hn::Vec<Tag> vector, Tag tag, hn::TFromD<Tag>* to, int64_t count) {
  count >= kVectorLanes ? hn::StoreU(vector, tag, to) : hn::StoreN(vector, tag, to, count);
}

// The first `count` lanes come from `values`, starting at element `at`; the others are zero.
HWY_INLINE Panel load_panel(const Values& values, int64_t at, int64_t count) {
  if (!values.bf16 && count == kPanel) return Panel::load(static_cast<const float*>(values.data) + at);
  return Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
    const int64_t first = HWY_MIN(i * kVectorLanes, count);
    if (!values.bf16) return load_at_most(Floats(), static_cast<const float*>(values.data) + at + first, count - first);
    const auto* from = static_cast<const hwy::bfloat16_t*>(values.data) + at + first;
    return hn::PromoteTo(Floats(), load_at_most(Halves(), from, count - first));
  });
}

HWY_INLINE Panel load_bias(const float* bias, int64_t first, int64_t count) {
  return bias == nullptr ? Panel::all(0) : load_panel({const_cast<float*>(bias)}, first, count);
}

HWY_INLINE void store_panel(const Panel& panel, const Values& values, int64_t at, int64_t count) {
  if (!values.bf16 && count == kPanel) return panel.store(static_cast<float*>(values.data) + at);
  FLASHCAPS_UNROLL
  for (int i = 0; i < 2; ++i) {
    const int64_t first = HWY_MIN(i * kVectorLanes, count);
    if (values.bf16) {
      auto* to = static_cast<hwy::bfloat16_t*>(values.data) + at + first;
      store_at_most(hn::DemoteTo(Halves(), panel.parts[i]), Halves(), to, count - first);
    } else {
      store_at_most(panel.parts[i], Floats(), static_cast<float*>(values.data) + at + first, count - first);
    }
  }
}

// Calls body(panel, its channels). For a whole panel they are a constant.
template <class Body>
HWY_INLINE void for_panels(int64_t first, int64_t last, int64_t channels, const Body& body) {
  for (; first < last && (first + 1) * kPanel <= channels; ++first)
    body(first, std::integral_constant<int64_t, kPanel>());
  if (first < last) body(first, channels - first * kPanel);
}

// NaN stays NaN, so that a run that diverges is noticed.
HWY_INLINE Panel activate(const Panel& x, Activation activation) {
  if (activation == Activation::kNone) return x;
  const Panel below_zero = activation == Activation::kElu ? exp_of_negative<true>(x) : Panel::all(0);
  return Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
    return hn::IfThenElse(hn::Lt(x.parts[i], hn::Zero(Floats())), below_zero.parts[i], x.parts[i]);
  });
}

// The standard normal distribution at a point. GELU(z) is z × below.
struct Normal {
  Panel below;
  Panel density;
};

// By Abramowitz and Stegun's formula 26.2.17, which is right to 7.5e-8.
HWY_INLINE Normal normal_at(const Panel& z) {
  const Panel one = Panel::all(1);
  const Panel density = exp_of_negative(z * z * Panel::all(-0.5F)) * Panel::all(0.39894228F);
  const Panel distance = Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::Abs(z.parts[i]); });
  const Panel t = one / one.plus_product(distance, Panel::all(0.2316419F));
  Panel series = Panel::all(1.330274429F);
  FLASHCAPS_UNROLL
  for (const float factor : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
    series = Panel::all(factor).plus_product(series, t);
  }
  const Panel tail = density * series * t;
  const Panel rest = one - tail;
  return {Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
            return hn::IfThenElse(hn::Lt(z.parts[i], hn::Zero(Floats())), tail.parts[i], rest.parts[i]);
          }),
          density};
}

// Also those whose gradient does not follow from their output.
HWY_INLINE Panel activate_any(const Panel& x, Activation activation) {
  if (activation == Activation::kGelu) return x * normal_at(x).below;
  if (activation != Activation::kHardSwish) return activate(x, activation);
  const Panel gate = Panel::all(0.5F).plus_product(x, Panel::all(1.0F / 6)).max(Panel::all(0));
  return x * Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA { return hn::Min(gate.parts[i], hn::Set(Floats(), 1)); });
}

// The gradient before an activation, from the gradient after it and from its `output`.
HWY_INLINE Panel activation_backward(const Panel& grad, const Panel& output, Activation activation) {
  const Panel below_zero = activation == Activation::kElu ? grad.plus_product(grad, output) : Panel::all(0);
  return Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
    return hn::IfThenElse(hn::Le(output.parts[i], hn::Zero(Floats())), below_zero.parts[i], grad.parts[i]);
  });
}

// Brings a range of memory into the cache bit by bit, while products keep the multipliers busy.
struct Lookahead {
  const float* at = nullptr;
  const float* end = nullptr;

  HWY_INLINE void advance() {
    if (at >= end) return;
    prefetch_to_l2(at);
    prefetch_to_l2(at + kLineFloats);
    at += 2 * kLineFloats;
  }
};

// A matrix of `depth` columns times one panel [depth,kPanel]; with kTransposed, the transpose of a matrix of `depth`
// rows. Calls take(row, panel) for each of the `rows` rows of the result. Both sizes are multiples of
// kPanelRowMultiple.
template <bool kTransposed, class Take>
HWY_INLINE void multiply_panel(const float* matrix, int64_t rows, int64_t depth, const float* panel, Lookahead& ahead,
                               const Take& take) {
  constexpr int kRows = kRegisters / 4;
  constexpr int kUnroll = kPanelRowMultiple;
  static_assert(kPanel % kRows == 0 && kPanel % kUnroll == 0 && kPanelRowMultiple % kRows == 0);
  const auto offset = [](uint64_t row, uint64_t column, uint64_t height) {
    return (column / kPanel * height + row) * kPanel + column % kPanel;
  };
  for (int64_t first = 0; first < rows; first += kRows) {
    Panel sums[kRows];
    FLASHCAPS_UNROLL
    for (Panel& sum : sums) sum = Panel::all(0);
    for (int64_t start = 0; start < depth; start += kUnroll) {
      const float* scalars = matrix + (kTransposed ? offset(start, first, depth) : offset(first, start, rows));
      ahead.advance();
      FLASHCAPS_UNROLL
      for (int j = 0; j < kUnroll; ++j) {
        const Panel factor = Panel::load(panel + (start + j) * kPanel);
        FLASHCAPS_UNROLL
        for (int r = 0; r < kRows; ++r) {
          sums[r] = sums[r].plus_product(Panel::all(scalars[kTransposed ? j * kPanel + r : r * kPanel + j]), factor);
        }
      }
    }
    FLASHCAPS_UNROLL
    for (int r = 0; r < kRows; ++r) take(first + r, sums[r]);
  }
}

// The same, into a panel [rows,kPanel], or added to it.
template <bool kTransposed>
HWY_NOINLINE void multiply_into(float* result, bool add, const float* matrix, int64_t rows, int64_t depth,
                                const float* panel, Lookahead& ahead) {
  Lookahead in_registers = ahead;
  multiply_panel<kTransposed>(matrix, rows, depth, panel, in_registers,
                              [&](int64_t row, const Panel& sum) FLASHCAPS_INLINE_LAMBDA {
                                float* to = result + row * kPanel;
                                (add ? Panel::load(to) + sum : sum).store(to);
                              });
  ahead = in_registers;
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
