#include "kernels/cpu/feature_maps/feature_maps.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/feature_maps/norm_gelu.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/conv/panels-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

// One panel of channels, through all pixels of one image.
struct Strip {
  const NormCall& call;
  int64_t image;
  int64_t channel;
  int64_t count = std::min(kPanel, call.shape.channels - channel);

  HWY_INLINE Panel of_channels(const float* values) const { return load_bias(values, channel, count); }

  // Calls body(the pixel's element, input - centre).
  template <class Body>
  HWY_INLINE void for_pixels(const Body& body) const {
    const Panel centre = of_channels(call.centre);
    const Values input = call.input;
    const int64_t step = call.shape.channels;
    const int64_t size = call.shape.height * call.shape.width * step;
    for (int64_t at = image * size + channel; at < (image + 1) * size; at += step)
      body(at, load_panel(input, at, count) - centre);
  }

  HWY_INLINE void store_sums(const Panel& first, const Panel& second, float* sums) const {
    store_panel(first, {sums}, 2 * image * call.shape.channels + channel, count);
    store_panel(second, {sums}, (2 * image + 1) * call.shape.channels + channel, count);
  }
};

}  // namespace

void sum_strip(const NormCall& call, int64_t image, int64_t channel, float* sums) {
  const Strip strip{call, image, channel};
  Panel sum = Panel::all(0);
  Panel squares = Panel::all(0);
  strip.for_pixels([&](int64_t, const Panel& centred) FLASHCAPS_INLINE_LAMBDA {
    sum = sum + centred;
    squares = squares.plus_product(centred, centred);
  });
  strip.store_sums(sum, squares, sums);
}

void activate_strip(const NormCall& call, int64_t image, int64_t channel, Values output) {
  const Strip strip{call, image, channel};
  const Panel scale = strip.of_channels(call.scale);
  const Panel bias = strip.of_channels(call.bias);
  strip.for_pixels([&](int64_t at, const Panel& centred) FLASHCAPS_INLINE_LAMBDA {
    const Panel z = bias.plus_product(centred, scale);
    store_panel(z * normal_at(z).below, output, at, strip.count);
  });
}

void gelu_backward_strip(const NormCall& call, int64_t image, int64_t channel, Values grad_output, Values grad,
                         float* sums) {
  const Strip strip{call, image, channel};
  const Panel scale = strip.of_channels(call.scale);
  const Panel bias = strip.of_channels(call.bias);
  Panel sum = Panel::all(0);
  Panel moment = Panel::all(0);
  strip.for_pixels([&](int64_t at, const Panel& centred) FLASHCAPS_INLINE_LAMBDA {
    const Panel z = bias.plus_product(centred, scale);
    const Normal normal = normal_at(z);
    const Panel grad_z = load_panel(grad_output, at, strip.count) * normal.below.plus_product(z, normal.density);
    store_panel(grad_z, grad, at, strip.count);
    sum = sum + grad_z;
    moment = moment.plus_product(grad_z, centred);
  });
  strip.store_sums(sum, moment, sums);
}

void norm_backward_strip(const NormCall& call, int64_t image, int64_t channel, const float* offsets,
                         const float* slopes, Values grad) {
  const Strip strip{call, image, channel};
  const Panel scale = strip.of_channels(call.scale);
  const Panel offset = strip.of_channels(offsets);
  const Panel slope = strip.of_channels(slopes);
  strip.for_pixels([&](int64_t at, const Panel& centred) FLASHCAPS_INLINE_LAMBDA {
    const Panel grad_z = load_panel(grad, at, strip.count);
    store_panel((grad_z - offset.plus_product(centred, slope)) * scale, grad, at, strip.count);
  });
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {
namespace {

template <class Kernel, class... Arguments>
void for_strips(const NormCall& call, ParallelFor parallel_for, Kernel kernel, Arguments... arguments) {
  const int64_t width = panel_width();
  parallel_for(call.shape.batch, [&](int64_t first, int64_t last) {
    for (int64_t image = first; image < last; ++image) {
      for (int64_t channel = 0; channel < call.shape.channels; channel += width)
        kernel(call, image, channel, arguments...);
    }
  });
}

}  // namespace

HWY_EXPORT(sum_strip);
HWY_EXPORT(activate_strip);
HWY_EXPORT(gelu_backward_strip);
HWY_EXPORT(norm_backward_strip);

void centred_sums(const NormCall& call, float* sums, ParallelFor parallel_for) {
  for_strips(call, parallel_for, HWY_DYNAMIC_POINTER(sum_strip), sums);
}

void norm_gelu_forward(const NormCall& call, Values output, ParallelFor parallel_for) {
  for_strips(call, parallel_for, HWY_DYNAMIC_POINTER(activate_strip), output);
}

void gelu_backward(const NormCall& call, Values grad_output, Values grad, float* sums, ParallelFor parallel_for) {
  for_strips(call, parallel_for, HWY_DYNAMIC_POINTER(gelu_backward_strip), grad_output, grad, sums);
}

void norm_backward(const NormCall& call, const float* offset, const float* slope, Values grad,
                   ParallelFor parallel_for) {
  for_strips(call, parallel_for, HWY_DYNAMIC_POINTER(norm_backward_strip), offset, slope, grad);
}

}  // namespace flashcaps::kernels
#endif
