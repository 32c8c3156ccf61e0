#include <algorithm>

#include "kernels/cpu/conv/passes.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/patch_conv.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/conv/panels-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

// Output pixels taken at a time.
constexpr int64_t kBlock = 64;

// A patch is what one output pixel sees, k × k × C values, and then a one, which multiplies the bias.
struct Sizes {
  explicit Sizes(const ConvShape& shape)
      : patch(shape.kernel * shape.kernel * shape.inputs),
        depth(round_up(patch + 1, kPanelRowMultiple)),
        pixels(shape.batch * shape.out_height() * shape.out_width()),
        blocks(ceil_div(pixels, kBlock)),
        padded_outputs(round_up(shape.outputs, kPanel)) {}

  // In a matrix [depth,outputs].
  int64_t offset(int64_t row, int64_t output) const {
    return (output / kPanel * depth + row) * kPanel + output % kPanel;
  }

  int64_t patch;
  int64_t depth;
  int64_t pixels;
  int64_t blocks;
  int64_t padded_outputs;
};

// The patches of a block of pixels, as a matrix [kBlock,depth].
class Patches {
 public:
  explicit Patches(const ConvCall& call)
      : call_(call), sizes_(call.shape), matrix_(kBlock * width_), line_(width_ + kPanel) {}

  const float* of_block(int64_t block) const {
    const ConvShape& shape = call_.shape;
    const int64_t out_height = shape.out_height();
    const int64_t out_width = shape.out_width();
    std::fill_n(line_.get(), width_, 0.0F);
    for (int64_t row = 0; row < kBlock; ++row) {
      // A last block repeats the last pixel.
      const int64_t pixel = std::min(block * kBlock + row, sizes_.pixels - 1);
      const int64_t out_row = pixel / out_width;
      copy_patch(out_row / out_height, out_row % out_height * shape.stride - shape.padding,
                 pixel % out_width * shape.stride - shape.padding);
      for (int64_t first = 0; first < width_; first += kPanel) {
        Panel::load(line_.get() + first).store(matrix_.get() + first * kBlock + row * kPanel);
      }
    }
    return matrix_.get();
  }

 private:
  // Each store also zeroes what follows its values, so they go from left to right.
  HWY_INLINE void copy_patch(int64_t image, int64_t top, int64_t left) const {
    const ConvShape& shape = call_.shape;
    const int64_t skipped = std::max<int64_t>(-left, 0);
    const int64_t run = (std::min(shape.kernel, shape.width - left) - skipped) * shape.inputs;
    if (shape.padding > 0) std::fill_n(line_.get(), sizes_.patch, 0.0F);
    for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + shape.kernel, shape.height); ++y) {
      const int64_t from = ((image * shape.height + y) * shape.width + left + skipped) * shape.inputs;
      float* to = line_.get() + ((y - top) * shape.kernel + skipped) * shape.inputs;
      for (int64_t j = 0; j < run; j += kPanel)
        load_panel(call_.input, from + j, std::min(kPanel, run - j)).store(to + j);
    }
    line_.get()[sizes_.patch] = 1;
  }

  const ConvCall& call_;
  const Sizes sizes_;
  const int64_t width_ = round_up(sizes_.depth, kPanel);
  const Scratch matrix_;
  const Scratch line_;
};

// The next block's part of an array [pixels,outputs].
Lookahead next_block(const Values& values, const ConvShape& shape, int64_t block) {
  const int64_t floats = kBlock * shape.outputs / (values.bf16 ? 2 : 1);
  const float* start = static_cast<const float*>(values.data) + (block + 1) * floats;
  return {start, start + floats};
}

HWY_NOINLINE void forward_block(const ConvCall& call, const float* patches, const float* weights, int64_t block) {
  const Sizes sizes(call.shape);
  const int64_t outputs = call.shape.outputs;
  const int64_t rows = std::min(kBlock, sizes.pixels - block * kBlock);
  const Values output = call.output;
  const Activation activation = call.activation;
  Lookahead ahead = next_block(output, call.shape, block);
  alignas(64) float sums[kBlock * kPanel];
  for (int64_t first = 0; first < outputs; first += kPanel) {
    multiply_into<false>(sums, false, patches, kBlock, sizes.depth, weights + first * sizes.depth, ahead);
    for (int64_t row = 0; row < rows; ++row) {
      store_panel(activate(Panel::load(sums + row * kPanel), activation), output,
                  (block * kBlock + row) * outputs + first, std::min(kPanel, outputs - first));
    }
  }
}

// Adds to grad_weights [depth,outputs].
HWY_NOINLINE void backward_block(const ConvCall& call, const Values grad_output, const float* patches, int64_t block,
                                 float* grad_weights) {
  const Sizes sizes(call.shape);
  const int64_t outputs = call.shape.outputs;
  const int64_t rows = std::min(kBlock, sizes.pixels - block * kBlock);
  const Values output = call.output;
  const Activation activation = call.activation;
  std::array ahead{next_block(grad_output, call.shape, block), next_block(output, call.shape, block)};
  alignas(64) float grads[kBlock * kPanel];
  std::fill(grads + rows * kPanel, std::end(grads), 0.0F);
  for (int64_t first = 0; first < outputs; first += kPanel) {
    const int64_t count = std::min(kPanel, outputs - first);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t at = (block * kBlock + row) * outputs + first;
      Panel grad = load_panel(grad_output, at, count);
      if (activation != Activation::kNone) {
        grad = activation_backward(grad, load_panel(output, at, count), activation);
        ahead[1].advance();
      }
      grad.store(grads + row * kPanel);
    }
    multiply_into<true>(grad_weights + first * sizes.depth, true, patches, sizes.depth, kBlock, grads, ahead[0]);
  }
}

}  // namespace

void patches_forward(const ConvCall& call, ParallelFor parallel_for) {
  const Sizes sizes(call.shape);
  const Scratch weights = Scratch::zeros(sizes.depth * sizes.padded_outputs);
  for (int64_t o = 0; o < call.shape.outputs; ++o) {
    const float* weight = static_cast<const float*>(call.weight.data) + o * sizes.patch;
    for (int64_t j = 0; j < sizes.patch; ++j) weights.get()[sizes.offset(j, o)] = weight[j];
    if (call.bias != nullptr) weights.get()[sizes.offset(sizes.patch, o)] = call.bias[o];
  }
  parallel_for(sizes.blocks, [&](int64_t begin, int64_t end) HWY_ATTR {
    const Patches patches(call);
    for (int64_t block = begin; block < end; ++block)
      forward_block(call, patches.of_block(block), weights.get(), block);
  });
}

void patches_backward(const ConvCall& call, const ConvGradients& grads, ParallelFor parallel_for) {
  const Sizes sizes(call.shape);
  // The pixels are cut by shape alone and the slices added in order, so the thread count cannot change a result.
  const int64_t slices = std::clamp<int64_t>(sizes.blocks / 16 * 2, 1, 32);
  const int64_t size = sizes.depth * sizes.padded_outputs;
  const Scratch partials(slices * size);
  parallel_for(slices, [&](int64_t begin, int64_t end) HWY_ATTR {
    const Patches patches(call);
    for (int64_t slice = begin; slice < end; ++slice) {
      std::fill_n(partials.get() + slice * size, size, 0.0F);
      for (int64_t block = sizes.blocks * slice / slices; block < sizes.blocks * (slice + 1) / slices; ++block) {
        backward_block(call, grads.output, patches.of_block(block), block, partials.get() + slice * size);
      }
    }
  });
  float* total = partials.get();
  for (int64_t slice = 1; slice < slices; ++slice)
    std::transform(total, total + size, total + slice * size, total, std::plus());
  for (int64_t o = 0; o < call.shape.outputs; ++o) {
    auto* grad_weight = static_cast<float*>(grads.weight.data);
    for (int64_t j = 0; grad_weight != nullptr && j < sizes.patch; ++j) {
      grad_weight[o * sizes.patch + j] = total[sizes.offset(j, o)];
    }
    if (grads.bias != nullptr) grads.bias[o] = total[sizes.offset(sizes.patch, o)];
  }
}

}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(patches_forward);
HWY_EXPORT(patches_backward);

void patch_conv_forward(const ConvCall& call, ParallelFor parallel_for) {
  HWY_DYNAMIC_DISPATCH(patches_forward)(call, parallel_for);
}

void patch_conv_backward(const ConvCall& call, const ConvGradients& grads, ParallelFor parallel_for) {
  HWY_DYNAMIC_DISPATCH(patches_backward)(call, grads, parallel_for);
}

}  // namespace flashcaps::kernels
#endif
