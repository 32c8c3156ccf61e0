// Batch norm and GELU of a channels-last map [pixels,channels], in training. Each direction takes three launches: sums
// over parts of the pixels, their totals, and a pass that applies those.
#pragma once

#include "kernels/cuda/bf16.h"

namespace flashcaps::kernels::cuda {

// A thread keeps four channels, and goes through some of the pixels.
struct NormPass {
  static constexpr int kBlocksTogether = 2;
  static constexpr int kAtOnce = 4;  // Pixels whose loads overlap.

  int64_t pixels;
  int quads;  // Of a pixel; at most kMostThreads.
  int parts;
  const Bf16Quad* x;
  const Bf16Quad* grad_output;  // Null in the forward.
  // Each has a value for each channel.
  const Quad* weight;
  const Quad* bias;
  const Quad* mean;
  const Quad* inverse_deviation;

  int threads() const { return kMostThreads; }
  int64_t blocks() const { return parts; }
  // How many pixels a block takes side by side.
  FLASHCAPS_ANYWHERE int lanes() const { return kMostThreads / quads; }

  // Calls visit(index, x, grad_output) for each of a thread's quads.
  template <class Visit>
  FLASHCAPS_DEVICE void each_quad(const Block& block, int thread, const Visit& visit) const {
    if (thread >= lanes() * quads) return;
    const int64_t end = pixels * quads;
    const int64_t stride = int64_t{parts} * lanes() * quads;
    for (int64_t first = block.index * lanes() * quads + thread; first < end; first += kAtOnce * stride) {
      Bf16Quad values[kAtOnce]{};
      Bf16Quad grads[kAtOnce]{};
      FLASHCAPS_DEVICE_UNROLL
      for (int j = 0; j < kAtOnce; ++j) {
        if (first + j * stride >= end) continue;
        values[j] = x[first + j * stride];
        if (grad_output != nullptr) grads[j] = grad_output[first + j * stride];
      }
      FLASHCAPS_DEVICE_UNROLL
      for (int j = 0; j < kAtOnce; ++j) {
        if (first + j * stride < end) visit(first + j * stride, widened(values[j]), widened(grads[j]));
      }
    }
  }

  struct Channels {
    Quad weight, bias, mean, inverse_deviation;

    FLASHCAPS_DEVICE float normalised(const Quad& of, int j) const {
      return (of.at[j] - mean.at[j]) * inverse_deviation.at[j];
    }
    FLASHCAPS_DEVICE float affine(const Quad& of, int j) const { return normalised(of, j) * weight.at[j] + bias.at[j]; }
  };
  FLASHCAPS_DEVICE Channels channels_of(int thread) const {
    const int quad = thread % quads;
    return {weight[quad], bias[quad], mean[quad], inverse_deviation[quad]};
  }

  static FLASHCAPS_DEVICE float normal_cdf(float y) { return 0.5F + 0.5F * erff(0.70710678F * y); }
  static FLASHCAPS_DEVICE float gelu_slope(float y) { return normal_cdf(y) + y * 0.39894228F * expf(-0.5F * y * y); }
};

// Forward, the sums of x and of its square. They are taken about the first pixel, or a large mean would swamp the
// variance. Backward, those that give the gradients of the bias and of the weight.
template <bool kBackward>
struct NormSums : NormPass {
  struct Shared {
    Quad sums[2][kMostThreads];
  };

  Quad* partial;  // [parts,2,quads]

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& shared) const {
    block.phase([&](int thread) {
      const Channels own = kBackward ? channels_of(thread) : Channels{.mean = widened(x[thread % quads])};
      Quad sums[2]{};
      each_quad(block, thread, [&](int64_t /*index*/, const Quad& value, const Quad& grad) {
        for (int j = 0; j < 4; ++j) {
          const float term = kBackward ? grad.at[j] * gelu_slope(own.affine(value, j)) : value.at[j] - own.mean.at[j];
          sums[0].at[j] += term;
          sums[1].at[j] += term * (kBackward ? own.normalised(value, j) : term);
        }
      });
      for (int which = 0; which < 2; ++which) shared.sums[which][thread] = sums[which];
    });
    block.each([&](int thread) {
      for (int sum = thread; sum < 2 * quads; sum += kMostThreads) {
        Quad total{};
        for (int lane = 0; lane < lanes(); ++lane)
          total.add(1, Quad(shared.sums[sum / quads][lane * quads + sum % quads]));
        partial[2 * block.index * quads + sum] = total;
      }
    });
  }
};

// A block of one warp sums the parts of four channels.
struct NormTotals {
  using Shared = NoSharedMemory;
  static constexpr int kBlocksTogether = 2;

  NormPass pass;
  const Quad* partial;
  Quad* results[2];  // The mean and the inverse deviation; or the gradients of the bias and of the weight.
  // Only for the forward, which moves the stored statistics.
  Quad* stored_mean;
  Quad* stored_variance;
  float momentum;
  float epsilon;

  int threads() const { return kWarp; }
  int64_t blocks() const { return pass.quads; }

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& /*shared*/) const {
    const int quad = block.index;
    PerThread<Quad[2]> totals{};
    block.each([&](int thread) {
      for (int part = thread; part < pass.parts; part += kWarp) {
        for (int which = 0; which < 2; ++which)
          totals[thread][which].add(1, Quad(partial[(2 * part + which) * pass.quads + quad]));
      }
    });
    block.sum_lanes<kWarp>(totals);
    block.each([&](int thread) {
      if (thread != 0) return;
      if (stored_mean != nullptr) to_statistics(quad, totals[thread]);
      for (int which = 0; which < 2; ++which) results[which][quad] = totals[thread][which];
    });
  }

  FLASHCAPS_DEVICE void to_statistics(int quad, Quad (&sums)[2]) const {
    const auto count = static_cast<float>(pass.pixels);
    const Quad centre = widened(pass.x[quad]);
    Quad means = stored_mean[quad];
    Quad variances = stored_variance[quad];
    for (int j = 0; j < 4; ++j) {
      const float move = sums[0].at[j] / count;
      const float spread = sums[1].at[j] / count - move * move;
      const float variance = spread < 0 ? 0 : spread;
      sums[0].at[j] = centre.at[j] + move;
      sums[1].at[j] = 1 / sqrtf(variance + epsilon);
      means.at[j] += momentum * (sums[0].at[j] - means.at[j]);
      variances.at[j] += momentum * (variance * count / (count - 1) - variances.at[j]);
    }
    stored_mean[quad] = means;
    stored_variance[quad] = variances;
  }
};

template <bool kBackward>
struct NormApply : NormPass {
  using Shared = NoSharedMemory;

  Bf16Quad* result;  // The output, or the gradient of x.
  const Quad* grad_bias;
  const Quad* grad_weight;

  FLASHCAPS_DEVICE void operator()(const Block& block, Shared& /*shared*/) const {
    block.each([&](int thread) {
      const Channels own = channels_of(thread);
      Quad of_bias{};  // These two are means over the pixels.
      Quad of_weight{};
      if constexpr (kBackward) {
        of_bias.add(1 / static_cast<float>(pixels), Quad(grad_bias[thread % quads]));
        of_weight.add(1 / static_cast<float>(pixels), Quad(grad_weight[thread % quads]));
      }
      each_quad(block, thread, [&](int64_t index, const Quad& value, const Quad& grad) {
        Quad found;
        for (int j = 0; j < 4; ++j) {
          const float y = own.affine(value, j);
          const float through_statistics = of_bias.at[j] + own.normalised(value, j) * of_weight.at[j];
          found.at[j] = kBackward ? own.weight.at[j] * own.inverse_deviation.at[j] *
                                        (grad.at[j] * gelu_slope(y) - through_statistics)
                                  : y * normal_cdf(y);
        }
        result[index] = Bf16Quad::nearest(found);
      });
    });
  }
};

}  // namespace flashcaps::kernels::cuda
