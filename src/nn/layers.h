#pragma once

#include <mutex>

#include "nn/batch_norm.h"
#include "ops/conv2d/conv2d.h"
#include "ops/conv2d/fixed.h"
#include "ops/support.h"
#include "ops/transformer/transformer.h"

namespace flashcaps::nn {

struct LinearOptions {
  double gain = 1;  // Multiplies the initial weights.
  double lr_scale = 1;
  bool per_class = false;
};

// For a layer inside a network, whose rate follows the size of its weights.
LinearOptions hidden_linear(int64_t inputs);

class Linear {
 public:
  Linear(Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
         const LinearOptions& options = LinearOptions());

  // [B,inputs] -> [B,outputs]
  at::Tensor operator()(const at::Tensor& x, ops::Activation activation = ops::Activation::kNone) const;
  ops::Affine affine() const { return {weight_.value, bias_.value}; }

 private:
  const Parameter& weight_;
  const Parameter& bias_;
};

// Over the last axis.
class LayerNorm {
 public:
  static constexpr double kEpsilon = 1e-6;

  LayerNorm(Parameters& parameters, const std::string& name, int64_t channels);
  at::Tensor operator()(const at::Tensor& x) const;
  ops::Affine affine() const { return {weight_.value, bias_.value}; }  // Both are [channels].
  // The layer that gives the same on standardised values as `next` does on this one's results.
  ops::Affine fold_into(const ops::Affine& next) const;

 private:
  const Parameter& weight_;
  const Parameter& bias_;
};

// Two linear layers with GELU between them, four times as wide there. They are named NAME.fc1 and NAME.fc2.
struct Mlp {
  Mlp(Parameters& parameters, const std::string& name, int64_t channels)
      : first(parameters, name + ".fc1", channels, 4 * channels),
        second(parameters, name + ".fc2", 4 * channels, channels) {}
  at::Tensor operator()(const at::Tensor& x) const { return second(first(x, ops::Activation::kGelu)); }

  Linear first;
  Linear second;
};

// Where a convolution has a 2×2 max-pool. Before the norm, it leaves that a quarter of the work.
enum class Pool : uint8_t { kNone, kBeforeNorm, kAfterActivation };

// A kernel of one row or one column is padded along its length alone, and must keep the size.
enum class Extent : uint8_t { kSquare, kRow, kColumn };

struct ConvOptions {
  int64_t inputs;
  int64_t outputs;
  int64_t kernel;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t groups = 1;
  ops::Activation activation = ops::Activation::kNone;
  bool bias = true;
  bool batch_norm = false;  // Before the activation, and in place of the bias. It is named NAME.norm.
  bool gelu = false;        // In place of `activation`, and fused with the batch norm.
  Pool pool = Pool::kNone;
  bool pool_keeps_edge = false;  // An odd side is rounded up.
  double gain = 1;               // The outputs' initial spread, for inputs of unit power.
  // As in Parameter, of the weight.
  double lr_scale = 1;
  bool uses_muon = false;
  void (*initialiser)(at::Tensor& drawn) = nullptr;
  Extent extent = Extent::kSquare;
  double norm_epsilon = kUsualEpsilon;
};

// A size-keeping convolution of a deep network, whose rate follows the size of its weights.
ConvOptions hidden_conv(int64_t inputs, int64_t outputs, int64_t kernel, ops::Activation activation, bool batch_norm);

// A convolution with its pool, batch norm and activation.
class Conv {
 public:
  Conv(Parameters& parameters, const std::string& name, const ConvOptions& options);

  // [B,inputs,H,W] -> [B,outputs,output_side(H),output_side(W)]
  // Any `residual` is added before the activation.
  at::Tensor operator()(const at::Tensor& x, Mode mode, const at::Tensor& residual = {}) const;
  int64_t output_side(int64_t side) const {
    const int64_t convolved = convolved_side(side);
    return options_.pool == Pool::kNone ? convolved : (convolved + (options_.pool_keeps_edge ? 1 : 0)) / 2;
  }
  int64_t convolved_side(int64_t side) const {
    return (side + 2 * options_.padding - options_.dilation * (options_.kernel - 1) - 1) / options_.stride + 1;
  }

 private:
  // Null unless the weights are fixed and our kernels can do the whole layer.
  const ops::FixedConv* fixed_for(const at::Tensor& x, Mode mode) const;
  at::Tensor activated(const at::Tensor& x, Mode mode, ops::Activation activation) const;
  at::Tensor convolve(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                      ops::Activation activation) const;

  ConvOptions options_;
  const Parameter& weight_;
  const Parameter* bias_ = nullptr;
  std::optional<BatchNorm> norm_;

  // Made by the first pass that can use it.
  struct Fixed {
    std::once_flag made;
    std::optional<ops::FixedConv> conv;
  };
  std::shared_ptr<Fixed> fixed_ = std::make_shared<Fixed>();
};

// Half precision becomes fp32, and float64 stays.
inline at::Tensor widened(const at::Tensor& x) { return x.to(at::promoteTypes(x.scalar_type(), at::kFloat)); }

// Along the last axis.
inline at::Tensor unit_vectors(const at::Tensor& x) {
  return x.div(ops::above_zero(x.square().sum(-1, true), 1e-12).sqrt());
}

// The root mean square of what `average` takes the mean of. It gives a small object more weight than the mean does.
template <class Average>
at::Tensor root_mean_square(const at::Tensor& x, const Average& average) {
  return average(x.square()).add(1e-12).sqrt();
}

}  // namespace flashcaps::nn
