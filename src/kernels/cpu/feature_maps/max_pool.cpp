#include "kernels/cpu/feature_maps/feature_maps.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/feature_maps/max_pool.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/conv/panels-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

// One panel of channels of a window. At an odd edge its pixels repeat.
struct Window {
  int64_t output;
  int64_t inputs[4];
};

// Calls body(window, its channels, whether the values are bf16). The last two are constants wherever they can be.
// `first` and `last` count the output's rows, through all images.
template <class Body>
HWY_INLINE void for_windows(const PoolCall& call, int64_t first, int64_t last, const Body& body) {
  const MapShape from = call.from, to = call.to;
  const auto all = [&](auto bf16) FLASHCAPS_INLINE_LAMBDA {
    for (int64_t row = first; row < last; ++row) {
      const int64_t y = 2 * (row % to.height);
      const int64_t down = y + 1 < from.height ? from.width * from.channels : 0;
      for (int64_t column = 0; column < to.width; ++column) {
        const int64_t corner = ((row / to.height * from.height + y) * from.width + 2 * column) * from.channels;
        const int64_t right = 2 * column + 1 < from.width ? from.channels : 0;
        for_panels(0, ceil_div(from.channels, kPanel), from.channels,
                   [&](int64_t panel, auto count) FLASHCAPS_INLINE_LAMBDA {
                     const int64_t at = corner + panel * kPanel;
                     body(Window{(row * to.width + column) * from.channels + panel * kPanel,
                                 {at, at + right, at + down, at + down + right}},
                          count, bf16);
                   });
      }
    }
  };
  call.input.bf16 ? all(std::true_type()) : all(std::false_type());
}

}  // namespace

void pool_rows(const PoolCall& call, int64_t first, int64_t last) {
  void *const input = call.input.data, *const output = call.output.data;
  for_windows(call, first, last, [&](const Window& window, auto count, bool bf16) FLASHCAPS_INLINE_LAMBDA {
    Panel largest = load_panel({input, bf16}, window.inputs[0], count);
    FLASHCAPS_UNROLL
    for (int pixel = 1; pixel < 4; ++pixel) {
      const Panel next = load_panel({input, bf16}, window.inputs[pixel], count);
      largest = Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
        // NaN wins, so that a run that diverges is noticed.
        const auto wins = hn::Or(hn::Gt(next.parts[i], largest.parts[i]), hn::IsNaN(next.parts[i]));
        return hn::IfThenElse(wins, next.parts[i], largest.parts[i]);
      });
    }
    store_panel(largest, {output, bf16}, window.output, count);
  });
}

void unpool_rows(const PoolCall& call, Values grad_output, Values grad_input, int64_t first, int64_t last) {
  void *const input = call.input.data, *const output = call.output.data;
  for_windows(call, first, last, [&](const Window& window, auto count, bool bf16) FLASHCAPS_INLINE_LAMBDA {
    const Panel largest = load_panel({output, bf16}, window.output, count);
    Panel left = load_panel({grad_output.data, bf16}, window.output, count);
    Panel taken[4];
    FLASHCAPS_UNROLL
    for (int pixel = 0; pixel < 4; ++pixel) {
      const Panel next = load_panel({input, bf16}, window.inputs[pixel], count);
      taken[pixel] = Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
        return hn::IfThenElseZero(hn::Eq(next.parts[i], largest.parts[i]), left.parts[i]);
      });
      left = left - taken[pixel];
    }
    // From the last, so that a repeated pixel keeps what it took first.
    FLASHCAPS_UNROLL
    for (int pixel = 3; pixel >= 0; --pixel)
      store_panel(taken[pixel], {grad_input.data, bf16}, window.inputs[pixel], count);
  });
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(pool_rows);
HWY_EXPORT(unpool_rows);

void max_pool_forward(const PoolCall& call, ParallelFor parallel_for) {
  parallel_for(call.to.batch * call.to.height,
               [&](int64_t first, int64_t last) { HWY_DYNAMIC_DISPATCH(pool_rows)(call, first, last); });
}

void max_pool_backward(const PoolCall& call, Values grad_output, Values grad_input, ParallelFor parallel_for) {
  parallel_for(call.to.batch * call.to.height, [&](int64_t first, int64_t last) {
    HWY_DYNAMIC_DISPATCH(unpool_rows)(call, grad_output, grad_input, first, last);
  });
}

}  // namespace flashcaps::kernels
#endif
