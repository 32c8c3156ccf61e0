#include "kernels/cpu/conv/method.h"

#include "kernels/cpu/conv/passes.h"
#include "kernels/cpu/simd_targets.h"

namespace flashcaps::kernels {
namespace {

// Costs are in multiply-adds of a large fp32 matrix product. The constants are fitted to the times that
// `benchmarks/conv_sweep.py --methods` prints.
constexpr double kTransformCost = 20;  // Of one value in one plane.
constexpr double kCompiledTransformCost = 10;
constexpr double kIntegerCost = 0.6;
constexpr double kLeastGain = 1.15;  // A smaller one is within the error of these estimates.
constexpr int64_t kSmallPatch = 100;
// Given several images, LibTorch's forward pass is nearer the peak than its backward passes are.
constexpr double kForwardOnlySpeed = 1.4;

// How much faster than in fp32 LibTorch multiplies.
double direct_speed(const ConvWork& work) { return work.bf16 ? bf16_speed_up() : 1; }

// Patches save no multiplications, only LibTorch's overhead, which is a large share when the patch is small.
bool patches_win(const ConvShape& shape, const ConvWork& work) {
  if (shape.inputs > 4 || work.input_gradient || shape.outputs < panel_width()) return false;
  return shape.inputs * shape.kernel * shape.kernel <= kSmallPatch || (direct_speed(work) == 1 && shape.outputs >= 128);
}

double direct_cost(const ConvShape& shape, const ConvWork& work) {
  const double products = static_cast<double>(shape.batch * shape.out_height() * shape.out_width()) *
                          static_cast<double>(shape.inputs * shape.outputs * shape.kernel * shape.kernel);
  const int passes = 1 + work.input_gradient + work.weight_gradient;
  return products * passes / (direct_speed(work) * (passes == 1 && shape.batch > 1 ? kForwardOnlySpeed : 1));
}

double tiled_cost(const ConvShape& shape, const ConvWork& work, int64_t tile) {
  const int64_t step = tile - shape.taps() + 1;
  const int64_t count = shape.batch * ceil_div(shape.out_height(), step) * ceil_div(shape.out_width(), step);
  const auto tiles = static_cast<double>(round_up(count, kPanelRowMultiple));
  const auto chunks = static_cast<double>(ceil_div(count, kChunkTiles));
  const auto inputs = static_cast<double>(shape.stride * shape.stride * round_up(shape.inputs, panel_width()));
  const auto outputs = static_cast<double>(round_up(shape.outputs, panel_width()));
  const int passes = 1 + work.input_gradient + work.weight_gradient;
  const double transformed = passes * (tiles + chunks * outputs) * inputs + std::min(passes, 2) * tiles * outputs;
  const double transform_cost =
      tile == 6 && shape.kernel == 3 && shape.stride == 1 ? kCompiledTransformCost : kTransformCost;
  const double products = passes * tiles * inputs * outputs * (rounds_planes(work.bf16, tile) ? kIntegerCost : 1);
  return static_cast<double>(scheme_planes(tile)) * (products + transform_cost * transformed);
}

}  // namespace

bool method_fits(int64_t method, const ConvShape& shape) {
  if (shape.padding >= shape.kernel) return false;
  return method == kPatches || (std::ranges::count(kTileSizes, method) == 1 && method > shape.taps());
}

std::optional<int64_t> choose_method(const ConvShape& shape, const ConvWork& work) {
  if (patches_win(shape, work) && method_fits(kPatches, shape)) return kPatches;
  std::optional<int64_t> best;
  double least = direct_cost(shape, work) / kLeastGain;
  for (const int64_t tile : kTileSizes) {
    if (!method_fits(tile, shape) || tiled_cost(shape, work, tile) >= least) continue;
    least = tiled_cost(shape, work, tile);
    best = tile;
  }
  return best;
}

void conv_forward(const ConvCall& call, int64_t method, ParallelFor parallel_for) {
  method == kPatches ? patch_conv_forward(call, parallel_for) : tiled_conv_forward(call, method, parallel_for);
}

void conv_backward(const ConvCall& call, const ConvGradients& grads, int64_t method, ParallelFor parallel_for) {
  method == kPatches ? patch_conv_backward(call, grads, parallel_for)
                     : tiled_conv_backward(call, grads, method, parallel_for);
}

}  // namespace flashcaps::kernels
