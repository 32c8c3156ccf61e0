#include <algorithm>

#include "kernels/cpu/conv/passes.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/products.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/conv/panels-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

// kPanel rows of the weights [outputs,inputs], starting at `weights` -> one panel [inputs,kPanel] of their transpose.
HWY_NOINLINE void transpose_weights(const float* weights, const PlaneProducts& planes, float* to) {
  for (int64_t first = 0; first < planes.inputs; first += kPanel) {
    transpose(weights + first * planes.outputs, kPanel, kPanel, kPanel, to + first * kPanel, kPanel);
  }
}

Lookahead next_plane(const PlaneProducts& planes, int64_t plane, int64_t last_plane) {
  return {planes.data + (plane + 1) * planes.plane_step,
          planes.data + std::min(plane + 2, last_plane) * planes.plane_step};
}

}  // namespace

int64_t panel_lanes() { return kPanel; }

void forward_products(const PlaneProducts& planes, bool add, int64_t first_plane, int64_t last_plane) {
  const Scratch panel(planes.inputs * kPanel);
  for (int64_t plane = first_plane; plane < last_plane; ++plane) {
    float* inputs = planes.data + plane * planes.plane_step;
    Lookahead ahead = next_plane(planes, plane, last_plane);
    for (int64_t first = 0; first < planes.outputs; first += kPanel) {
      transpose_weights(inputs + planes.weights_at + first * kPanel, planes, panel.get());
      multiply_into<false>(inputs + planes.outputs_at + first * planes.tiles, add, inputs, planes.tiles, planes.inputs,
                           panel.get(), ahead);
    }
  }
}

// In place, since writing to memory that is not in the cache would cost as much as reading it.
void backward_products(const PlaneProducts& planes, bool for_inputs, bool for_weights, int64_t first_plane,
                       int64_t last_plane) {
  const Scratch grad_inputs(planes.tiles * kPanel);
  for (int64_t plane = first_plane; plane < last_plane; ++plane) {
    float* start = planes.data + plane * planes.plane_step;
    const float* grads = start + planes.outputs_at;
    Lookahead ahead = next_plane(planes, plane, last_plane);
    for (int64_t first = 0; first < planes.inputs; first += kPanel) {
      float* inputs = start + first * planes.tiles;
      float* weights = start + planes.weights_at + first * planes.outputs;
      if (for_inputs)
        multiply_into<false>(grad_inputs.get(), false, grads, planes.tiles, planes.outputs, weights, ahead);
      if (for_weights) multiply_into<true>(weights, false, grads, planes.outputs, planes.tiles, inputs, ahead);
      if (for_inputs) std::copy_n(grad_inputs.get(), planes.tiles * kPanel, inputs);
    }
  }
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(panel_lanes);
HWY_EXPORT(forward_products);
HWY_EXPORT(backward_products);

int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(panel_lanes)(); }

void multiply_planes(const PlaneProducts& planes, bool add, int64_t first_plane, int64_t last_plane) {
  HWY_DYNAMIC_DISPATCH(forward_products)(planes, add, first_plane, last_plane);
}

void multiply_planes_backward(const PlaneProducts& planes, bool for_inputs, bool for_weights, int64_t first_plane,
                              int64_t last_plane) {
  HWY_DYNAMIC_DISPATCH(backward_products)(planes, for_inputs, for_weights, first_plane, last_plane);
}

}  // namespace flashcaps::kernels
#endif
