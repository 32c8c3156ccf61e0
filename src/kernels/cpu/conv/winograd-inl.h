// The transforms of make_scheme(6, 3), which most layers take, with their constants compiled in. Zeros cost nothing,
// and the rows of opposite points share their sums. Highway includes this once for each instruction set.
#if defined(FLASHCAPS_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FLASHCAPS_WINOGRAD_INL_H
#undef FLASHCAPS_WINOGRAD_INL_H
#else
#define FLASHCAPS_WINOGRAD_INL_H
#endif

#include "kernels/cpu/conv/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {

// Of the matrix [6,kSide]: the input's for a side of 6, the output's for 4 and the weight's for 3. Rows 2 and 4 are
// rows 1 and 3 with their odd columns negated.
template <int kSide>
constexpr float winograd_constant(int row, int column) {
  const double point = row == 1 ? kOuterPoint : 1 / kOuterPoint;
  if (kSide < 6) {
    if (row == 0 || row == 5) return column == (row == 0 ? 0 : kSide - 1) ? 1 : 0;
    return static_cast<float>(std::array{1.0, point, point * point, point * point * point}[column]);
  }
  const double square = point * point;
  const double middle = -square - 1 / square;
  if (row == 0 || row == 5)
    return static_cast<float>(std::array{0.0, 1.0, 0.0, middle, 0.0, 1.0, 0.0}[column + (row == 0)]);
  return static_cast<float>(std::array{0.0, -1 / point, -1 / square, point, 1.0, 0.0}[column] /
                            (2 * (square * square - 1)));
}

template <int kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) FLASHCAPS_INLINE_LAMBDA {
    (body(std::integral_constant<int, kIndex>()), ...);
  }(std::make_integer_sequence<int, kCount>());
}

// A sum whose factors are known when it is compiled.
struct ConstantSum {
  Panel value;
  bool is_empty = true;

  HWY_INLINE void add(float factor, const Panel& term) {
    if (factor == 0) return;
    if (factor == 1) {
      value = is_empty ? term : value + term;
    } else {
      value = is_empty ? Panel::all(factor) * term : value.plus_product(Panel::all(factor), term);
    }
    is_empty = false;
  }
};

// matrix · load(0..kSide) -> store(0..6, value)
template <int kSide, class Load, class Store>
HWY_INLINE void expand_line(const Load& load, const Store& store) {
  unrolled<4>([&](auto index) FLASHCAPS_INLINE_LAMBDA {
    constexpr int kRow = std::array{0, 1, 3, 5}[index];
    ConstantSum even{Panel::all(0)}, odd{Panel::all(0)};
    unrolled<kSide>([&](auto column) FLASHCAPS_INLINE_LAMBDA {
      constexpr float kFactor = winograd_constant<kSide>(kRow, column);
      if constexpr (kFactor != 0) (column % 2 == 0 ? even : odd).add(kFactor, load(column));
    });
    if constexpr (kRow == 0 || kRow == 5) return store(kRow, even.is_empty ? odd.value : even.value);
    store(kRow, even.value + odd.value);
    store(kRow + 1, even.value - odd.value);
  });
}

// matrixᵀ · load(0..6) -> store(0..kSide, value)
template <int kSide, class Load, class Store>
HWY_INLINE void contract_line(const Load& load, const Store& store) {
  const Panel pairs[2][2] = {{load(1) + load(2), load(3) + load(4)}, {load(1) - load(2), load(3) - load(4)}};
  unrolled<kSide>([&](auto column) FLASHCAPS_INLINE_LAMBDA {
    ConstantSum sum{Panel::all(0)};
    unrolled<4>([&](auto index) FLASHCAPS_INLINE_LAMBDA {
      constexpr int kRow = std::array{0, 5, 1, 3}[index];
      constexpr float kFactor = winograd_constant<kSide>(kRow, column);
      if constexpr (kFactor != 0) sum.add(kFactor, index < 2 ? load(kRow) : pairs[column % 2][index % 2]);
    });
    store(column, sum.value);
  });
}

// Along both axes: load(y, x) -> store(y, x, value).
template <int kSide, bool kToPlanes, class Load, class Store>
HWY_INLINE void winograd_transform(const Load& load, const Store& store) {
  constexpr int kFrom = kToPlanes ? kSide : 6;
  constexpr int kTo = kToPlanes ? 6 : kSide;
  const auto line = [](const auto& from, const auto& to) FLASHCAPS_INLINE_LAMBDA {
    if constexpr (kToPlanes) {
      expand_line<kSide>(from, to);
    } else {
      contract_line<kSide>(from, to);
    }
  };
  HWY_ALIGN float half[kTo][kFrom][kPanel];
  for (int y = 0; y < kFrom; ++y) {
    line([&](int x) FLASHCAPS_INLINE_LAMBDA { return load(y, x); },
         [&](int x, const Panel& value) FLASHCAPS_INLINE_LAMBDA { value.store(half[x][y]); });
  }
  for (int x = 0; x < kTo; ++x) {
    line([&](int y) FLASHCAPS_INLINE_LAMBDA { return Panel::load(half[x][y]); },
         [&](int y, const Panel& value) FLASHCAPS_INLINE_LAMBDA { store(y, x, value); });
  }
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
