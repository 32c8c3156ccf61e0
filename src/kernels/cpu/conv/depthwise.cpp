#include "kernels/cpu/conv/conv.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/depthwise.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/conv/panels-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

// kPixels neighbouring outputs of one row, for one panel of channels. Several must lie clear of the side padding.
template <int kPixels, bool kWholePanel>
HWY_INLINE void filter_pixels(const ConvCall& call, int64_t image, int64_t y, int64_t x, int64_t channel,
                              int64_t first_output) {
  const ConvShape& shape = call.shape;
  const int64_t channels = shape.inputs;
  const int64_t count = kWholePanel ? kPanel : channels - channel;
  const int64_t top = y * shape.stride - shape.padding;
  const int64_t left = x * shape.stride - shape.padding;
  const int64_t pixel_step = shape.stride * channels;
  const Values input{call.input.data};
  const Values weight{call.weight.data};
  Panel sums[kPixels];
  FLASHCAPS_UNROLL
  for (Panel& sum : sums) sum = load_bias(call.bias, channel, count);
  const int64_t last_column = std::min(shape.kernel, shape.width - left);
  for (int64_t row = std::max<int64_t>(0, -top); row < std::min(shape.kernel, shape.height - top); ++row) {
    const int64_t start = ((image * shape.height + top + row) * shape.width + left) * channels + channel;
    for (int64_t column = std::max<int64_t>(0, -left); column < last_column; ++column) {
      const Panel tap = load_panel(weight, (row * shape.kernel + column) * channels + channel, count);
      FLASHCAPS_UNROLL
      for (int p = 0; p < kPixels; ++p)
        sums[p] = sums[p].plus_product(tap, load_panel(input, start + column * channels + p * pixel_step, count));
    }
  }
  FLASHCAPS_UNROLL
  for (int p = 0; p < kPixels; ++p)
    store_panel(activate_any(sums[p], call.activation), {call.output.data}, first_output + p * channels + channel,
                count);
}

}  // namespace

// Rows are numbered through all images.
void filter_rows(const ConvCall& call, int64_t first_row, int64_t last_row) {
  const ConvShape& shape = call.shape;
  const int64_t height = shape.out_height();
  const int64_t width = shape.out_width();
  const int64_t first_clear = std::min(width, ceil_div(shape.padding, shape.stride));
  const int64_t last_clear = std::max(first_clear, width - first_clear);
  for (int64_t row = first_row; row < last_row; ++row) {
    const int64_t image = row / height;
    const int64_t y = row % height;
    const auto filter = [&](int64_t x, auto pixels) HWY_ATTR {
      const int64_t first_output = (row * width + x) * shape.inputs;
      int64_t channel = 0;
      for (; channel + kPanel <= shape.inputs; channel += kPanel)
        filter_pixels<pixels(), true>(call, image, y, x, channel, first_output);
      if (channel < shape.inputs) filter_pixels<pixels(), false>(call, image, y, x, channel, first_output);
    };
    for_blocks<1>(first_clear, filter);
    for_blocks<4>(last_clear, filter, first_clear);
    for_blocks<1>(width, filter, last_clear);
  }
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(filter_rows);

void depthwise_conv_forward(const ConvCall& call, ParallelFor parallel_for) {
  parallel_for(call.shape.batch * call.shape.out_height(),
               [&](int64_t begin, int64_t end) { HWY_DYNAMIC_DISPATCH(filter_rows)(call, begin, end); });
}

}  // namespace flashcaps::kernels
#endif
