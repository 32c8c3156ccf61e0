#include <algorithm>

#include "kernels/cpu/conv/passes.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/products.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/conv/rounded-inl.h"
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

// Where the panel of weights that starts at `offset` is prepared for its product.
float* room_of(const PlaneProducts& planes, float* plane, int64_t offset, const Scratch& for_once) {
  return planes.kept_at != 0 ? plane + planes.kept_at + offset : for_once.get();
}

}  // namespace

int64_t panel_lanes() { return kPanel; }

void forward_products(const PlaneProducts& planes, bool add, int64_t first_plane, int64_t last_plane) {
  const int64_t tiles = planes.tiles, depth = planes.inputs;
  const Scratch panel(depth * kPanel), transposed(depth * kPanel), words(planes.rounds ? tiles * depth : 0);
  const RoundedLines rounded{words.get(), tiles, depth};
  for (int64_t plane = first_plane; plane < last_plane; ++plane) {
    float* inputs = planes.data + plane * planes.plane_step;
    Lookahead ahead = next_plane(planes, plane, last_plane);
    if (planes.rounds) round_rows(inputs, rounded, ahead);
    for (int64_t first = 0; first < planes.outputs; first += kPanel) {
      float* weights = room_of(planes, inputs, first * depth, panel);
      if (!planes.are_kept) {
        transpose_weights(inputs + planes.weights_at + first * kPanel, planes,
                          planes.rounds ? transposed.get() : weights);
        if (planes.rounds) round_columns_of<kVectorLanes>(transposed.get(), {weights, kPanel, depth});
      }
      float* outputs = inputs + planes.outputs_at + first * tiles;
      planes.rounds ? multiply_rounded<false>(outputs, add, rounded, {weights, kPanel, depth}, ahead)
                    : multiply_into<false>(outputs, add, inputs, tiles, depth, weights, ahead);
    }
  }
}

// In place, since writing to memory that is not in the cache would cost as much as reading it.
void backward_products(const PlaneProducts& planes, bool for_inputs, bool for_weights, int64_t first_plane,
                       int64_t last_plane) {
  const int64_t tiles = planes.tiles, outputs = planes.outputs;
  const Scratch panel(outputs * kPanel), words(planes.rounds ? tiles * (2 * outputs + kPanel) : 0);
  const RoundedLines grad_rows{words.get(), tiles, outputs};
  const RoundedLines grad_columns{words.get() + (planes.rounds ? tiles * outputs : 0), outputs, tiles};
  const RoundedLines input_columns{words.get() + (planes.rounds ? 2 * tiles * outputs : 0), kPanel, tiles};
  for (int64_t plane = first_plane; plane < last_plane; ++plane) {
    float* start = planes.data + plane * planes.plane_step;
    const float* grads = start + planes.outputs_at;
    Lookahead ahead = next_plane(planes, plane, last_plane);
    for (int64_t first = 0; planes.rounds && for_weights && first < outputs; first += kPanel)
      round_columns_of<1>(grads + first * tiles, grad_columns, first / kPanel);
    if (planes.rounds && for_inputs) round_rows(grads, grad_rows, ahead);
    for (int64_t first = 0; first < planes.inputs; first += kPanel) {
      float* inputs = start + first * tiles;
      float* own = start + planes.weights_at + first * outputs;
      float* weights = room_of(planes, start, first * outputs, panel);
      if (for_inputs && !planes.are_kept) {
        planes.rounds ? round_columns_of<kVectorLanes>(own, {weights, kPanel, outputs})
                      : static_cast<void>(std::copy_n(own, outputs * kPanel, weights));
      }
      if (planes.rounds) {
        if (for_weights) round_columns_of<1>(inputs, input_columns);
        if (for_weights) multiply_rounded<true>(own, planes.are_kept, grad_columns, input_columns, ahead);
        if (for_inputs) multiply_rounded<false>(inputs, false, grad_rows, {weights, kPanel, outputs}, ahead);
      } else {
        if (for_weights) multiply_into<true>(own, planes.are_kept, grads, outputs, tiles, inputs, ahead);
        if (for_inputs) multiply_into<false>(inputs, false, grads, tiles, outputs, weights, ahead);
      }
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
