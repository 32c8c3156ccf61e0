// A convolution as one matrix product, whose rows point into the input. Nothing is copied, so it suits weights that are
// packed once and then see few pixels at a time.
#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/conv/conv.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/conv/packed_conv.cpp"
#include <hwy/foreach_target.h>
#include "kernels/cpu/conv/panels-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace flashcaps::kernels::HWY_NAMESPACE {
namespace {

constexpr int kTilePixels = 6;
constexpr int kTileVectors = kRegisters / 8;

struct Tile {
  const float* const* runs;  // [runs,kTilePixels]: where each pixel's next `run_length` inputs lie.
  int64_t run_count;
  int64_t run_length;
  int64_t pixel;
  int64_t column;
};

template <int kPixels, int kVectors>
void multiply_tile(const PackedConvCall& call, const Tile& tile) {
  using Columns = Pack<kVectors>;
  const int64_t block_step = tile.run_count * tile.run_length * kPackedColumns;
  const float* weights = call.weight + tile.column / kPackedColumns * block_step + tile.column % kPackedColumns;
  Columns sums[kPixels];
  FLASHCAPS_UNROLL
  for (Columns& sum : sums) sum = Columns::load(call.bias + tile.column);
  for (int64_t run = 0; run < tile.run_count; ++run) {
    const float* inputs[kPixels];
    FLASHCAPS_UNROLL
    for (int p = 0; p < kPixels; ++p) inputs[p] = tile.runs[run * kTilePixels + p];
    for (int64_t j = 0; j < tile.run_length; ++j, weights += kPackedColumns) {
      const Columns factors = Columns::from([&](int i) FLASHCAPS_INLINE_LAMBDA {
        const int64_t lane = i * kVectorLanes;
        return hn::LoadU(Floats(), weights + lane / kPackedColumns * block_step + lane % kPackedColumns);
      });
      FLASHCAPS_UNROLL
      for (int p = 0; p < kPixels; ++p) sums[p] = sums[p].plus_product(Columns::all(inputs[p][j]), factors);
    }
  }

  const int64_t outputs = call.shape.outputs;
  const auto finish = [&](Activation activation) FLASHCAPS_INLINE_LAMBDA {
    FLASHCAPS_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      FLASHCAPS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const int64_t column = tile.column + i * kVectorLanes;
        const int64_t at = (tile.pixel + p) * outputs + column;
        const int64_t count = i + 1 < kVectors ? kVectorLanes : outputs - column;
        auto sum = sums[p].parts[i];
        if (call.residual != nullptr) sum = hn::Add(sum, load_at_most(Floats(), call.residual + at, count));
        store_at_most(activate_any({sum, sum}, activation).parts[0], Floats(), call.output + at, count);
      }
    }
  };
  if (call.activation == Activation::kRelu) return finish(Activation::kRelu);
  call.activation == Activation::kHardSwish ? finish(Activation::kHardSwish) : finish(Activation::kNone);
}

// For each tile in turn, its runs. Where there is no padding, a whole row of the kernel is one run.
std::vector<const float*> runs_of(const PackedConvCall& call, int64_t first, int64_t count, const float* zeros) {
  const ConvShape& shape = call.shape;
  const int64_t across = shape.padding == 0 ? 1 : shape.kernel;
  const int64_t height = shape.out_height(), width = shape.out_width();
  std::vector<const float*> runs(round_up(count, kTilePixels) * shape.kernel * across, zeros);
  if (shape.kernel == 1 && shape.stride == 1 && shape.padding == 0) {
    for (int64_t pixel = 0; pixel < count; ++pixel) runs[pixel] = call.input + (first + pixel) * shape.inputs;
    return runs;
  }
  int64_t image = first / (height * width), y = first / width % height, x = first % width;
  for (int64_t pixel = 0; pixel < count; ++pixel) {
    const float** to = &runs[pixel / kTilePixels * kTilePixels * shape.kernel * across + pixel % kTilePixels];
    const int64_t top = y * shape.stride - shape.padding, left = x * shape.stride - shape.padding;
    for (int64_t row = top; row < top + shape.kernel; ++row) {
      for (int64_t column = left; column < left + across; ++column, to += kTilePixels) {
        if (row >= 0 && row < shape.height && column >= 0 && column < shape.width)
          *to = call.input + ((image * shape.height + row) * shape.width + column) * shape.inputs;
      }
    }
    if (++x < width) continue;
    x = 0;
    if (++y < height) continue;
    y = 0;
    ++image;
  }
  return runs;
}

void packed_conv(const PackedConvCall& call, ParallelFor parallel_for) {
  static constexpr auto kKernels = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&multiply_tile<kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
  }(std::make_integer_sequence<int, kTilePixels * kTileVectors>());
  constexpr int64_t kTileColumns = kTileVectors * kVectorLanes;
  static_assert(kTileColumns % kPackedColumns == 0 || kPackedColumns % kTileColumns == 0);
  constexpr int64_t kJobInputs = 64 << 10;  // They stay in the L2 cache, beside one tile's weights.
  constexpr int64_t kLeastSharedWork = 100'000;

  const ConvShape& shape = call.shape;
  const int64_t pixels = shape.batch * shape.out_height() * shape.out_width();
  const int64_t depth = shape.kernel * shape.kernel * shape.inputs;
  const int64_t run_count = shape.padding == 0 ? shape.kernel : shape.kernel * shape.kernel;
  if (pixels * depth * shape.outputs < kLeastSharedWork) parallel_for = kOnThisThread;

  // A job with all the columns keeps a pixel's values in one core's cache from layer to layer. Few pixels are cut by
  // columns too, so that each core reads only its own weights.
  const int64_t most_pixels = std::clamp<int64_t>(kJobInputs / std::max(shape.inputs, shape.outputs / 4), 96, 384);
  const int64_t threads = parallel_for.threads();
  const bool is_cut_across = shape.outputs >= 4 * kTileColumns && pixels < std::min(shape.outputs, 4 * most_pixels);
  const int64_t jobs_across = is_cut_across ? std::min(threads, shape.outputs / kTileColumns) : 1;
  const int64_t job_columns = round_up(ceil_div(shape.outputs, jobs_across), kTileColumns);
  const int64_t wanted_down = round_up(ceil_div(pixels, most_pixels), ceil_div(threads, jobs_across));
  const int64_t job_pixels = round_up(ceil_div(pixels, wanted_down), kTilePixels);
  const int64_t jobs_down = ceil_div(pixels, job_pixels);
  const std::vector<float> zeros(shape.padding > 0 ? shape.inputs : 0);

  parallel_for(jobs_down * jobs_across, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t job = begin; job < end; ++job) {
      const int64_t first = job % jobs_down * job_pixels, count = std::min(job_pixels, pixels - first);
      const std::vector<const float*> runs = runs_of(call, first, count, zeros.data());
      const int64_t last_column = std::min(shape.outputs, (job / jobs_down + 1) * job_columns);
      for (int64_t column = job / jobs_down * job_columns; column < last_column; column += kTileColumns) {
        const int64_t vectors = ceil_div(std::min(kTileColumns, last_column - column), kVectorLanes);
        for (int64_t pixel = 0; pixel < count; pixel += kTilePixels) {
          kKernels[(std::min<int64_t>(kTilePixels, count - pixel) - 1) * kTileVectors + vectors - 1](
              call, {&runs[pixel * run_count], run_count, depth / run_count, first + pixel, column});
        }
      }
    }
  });
}

}  // namespace
}  // namespace flashcaps::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace flashcaps::kernels {

HWY_EXPORT(packed_conv);

void packed_conv_forward(const PackedConvCall& call, ParallelFor parallel_for) {
  HWY_DYNAMIC_DISPATCH(packed_conv)(call, parallel_for);
}

}  // namespace flashcaps::kernels
#endif
