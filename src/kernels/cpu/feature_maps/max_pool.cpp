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

// One panel of channels of a window.
struct Window {
  int64_t output;
  int64_t inputs[4];
  int pixels;  // Fewer than four at an odd edge.
  int64_t channels;
};

// `first` and `last` count the output's rows, through all images.
template <class Body>
HWY_INLINE void for_windows(const PoolCall& call, int64_t first, int64_t last, const Body& body) {
  const MapShape from = call.from;
  for (int64_t row = first; row < last; ++row) {
    const int64_t image = row / call.to.height;
    const int64_t top = 2 * (row % call.to.height);
    for (int64_t column = 0; column < call.to.width; ++column) {
      for (int64_t channel = 0; channel < from.channels; channel += kPanel) {
        Window window{
            (row * call.to.width + column) * from.channels + channel, {}, 0, std::min(kPanel, from.channels - channel)};
        for (int64_t y = top; y < std::min(top + 2, from.height); ++y) {
          for (int64_t x = 2 * column; x < std::min(2 * column + 2, from.width); ++x)
            window.inputs[window.pixels++] = ((image * from.height + y) * from.width + x) * from.channels + channel;
        }
        body(window);
      }
    }
  }
}

}  // namespace

void pool_rows(const PoolCall& call, int64_t first, int64_t last) {
  for_windows(call, first, last, [&](const Window& window) FLASHCAPS_INLINE_LAMBDA {
    Panel largest = load_panel(call.input, window.inputs[0], window.channels);
    for (int pixel = 1; pixel < window.pixels; ++pixel) {
      const Panel next = load_panel(call.input, window.inputs[pixel], window.channels);
      largest = Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
        // NaN wins, so that a run that diverges is noticed.
        const auto wins = hn::Or(hn::Gt(next.parts[i], largest.parts[i]), hn::IsNaN(next.parts[i]));
        return hn::IfThenElse(wins, next.parts[i], largest.parts[i]);
      });
    }
    store_panel(largest, call.output, window.output, window.channels);
  });
}

void unpool_rows(const PoolCall& call, Values grad_output, Values grad_input, int64_t first, int64_t last) {
  for_windows(call, first, last, [&](const Window& window) FLASHCAPS_INLINE_LAMBDA {
    const Panel largest = load_panel(call.output, window.output, window.channels);
    Panel left = load_panel(grad_output, window.output, window.channels);
    for (int pixel = 0; pixel < window.pixels; ++pixel) {
      const Panel next = load_panel(call.input, window.inputs[pixel], window.channels);
      const Panel taken = Panel::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
        return hn::IfThenElseZero(hn::Eq(next.parts[i], largest.parts[i]), left.parts[i]);
      });
      store_panel(taken, grad_input, window.inputs[pixel], window.channels);
      left = left - taken;
    }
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
