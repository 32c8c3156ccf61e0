#include <array>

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

// The usual widths are multiples of it.
constexpr int kBlockPixels = 7;

// Neighbouring outputs of one row, for one vector of channels. Each input is loaded once for all that it reaches.
template <int kKernel, int kStride>
HWY_INLINE void filter_block(const ConvCall& call, int64_t image, int64_t y, int64_t x, int64_t channel, int64_t count,
                             float* output) {
  const Floats tag;
  const ConvShape& shape = call.shape;
  const int64_t channels = shape.inputs, width = shape.width;
  const int64_t top = y * kStride - shape.padding, left = x * kStride - shape.padding;
  auto sums = Pack<kBlockPixels>::from([&](int) FLASHCAPS_INLINE_LAMBDA {
    return call.bias == nullptr ? hn::Zero(tag) : load_at_most(tag, call.bias + channel, count);
  });
  for (int64_t row = std::max<int64_t>(0, -top); row < std::min<int64_t>(kKernel, shape.height - top); ++row) {
    const float* weights = static_cast<const float*>(call.weight.data) + row * kKernel * channels + channel;
    const float* inputs =
        static_cast<const float*>(call.input.data) + (image * shape.height + top + row) * width * channels + channel;
    const auto taps = Pack<kKernel>::from(
        [&](int tap) FLASHCAPS_INLINE_LAMBDA { return load_at_most(tag, weights + tap * channels, count); });
    _Pragma("GCC unroll 20") for (int column = 0; column < (kBlockPixels - 1) * kStride + kKernel; ++column) {
      if (static_cast<uint64_t>(left + column) >= static_cast<uint64_t>(width)) continue;
      const auto input = load_at_most(tag, inputs + (left + column) * channels, count);
      FLASHCAPS_UNROLL
      for (int p = 0; p < kBlockPixels; ++p) {
        const int tap = column - p * kStride;
        if (tap >= 0 && tap < kKernel) sums.parts[p] = hn::MulAdd(taps.parts[tap], input, sums.parts[p]);
      }
    }
  }
  const int64_t pixels = shape.out_width() - x;
  FLASHCAPS_UNROLL
  for (int p = 0; p < kBlockPixels; ++p) {
    const auto sum = sums.parts[p];
    if (p < pixels)
      store_at_most(activate_any({sum, sum}, call.activation).parts[0], tag, output + p * channels + channel, count);
  }
}

// Rows are numbered through all images.
template <int kKernel, int kStride>
void filter_rows_by(const ConvCall& given, int64_t first_row, int64_t last_row) {
  ConvCall call = given;  // A copy, which the stores cannot change.
  call.shape.stride = kStride;
  const int64_t height = call.shape.out_height(), width = call.shape.out_width(), channels = call.shape.inputs;
  for (int64_t row = first_row; row < last_row; ++row) {
    const int64_t image = row / height, y = row % height;
    for (int64_t x = 0; x < width; x += kBlockPixels) {
      float* output = static_cast<float*>(call.output.data) + (row * width + x) * channels;
      int64_t channel = 0;
      for (; channel + kVectorLanes <= channels; channel += kVectorLanes)
        filter_block<kKernel, kStride>(call, image, y, x, channel, kVectorLanes, output);
      if (channel < channels) filter_block<kKernel, kStride>(call, image, y, x, channel, channels - channel, output);
    }
  }
}

void filter_rows(const ConvCall& call, int64_t first_row, int64_t last_row) {
  static constexpr std::array kFilters{filter_rows_by<3, 1>, filter_rows_by<3, 2>, filter_rows_by<5, 1>,
                                       filter_rows_by<5, 2>, filter_rows_by<7, 1>};
  kFilters.at(call.shape.kernel + call.shape.stride - 4)(call, first_row, last_row);
}

}  // namespace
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
