#include "nn/attention.h"

#include <ATen/ATen.h>

namespace flashcaps::nn {
namespace {

using ops::Activation;

int64_t hidden_channels(int64_t channels) { return std::max<int64_t>(1, channels / 16); }

// A gate starts near one half everywhere, so that it does not scramble transferred features.
ConvOptions gate_conv(int64_t inputs, int64_t outputs, int64_t kernel, bool bias = true) {
  return {.inputs = inputs, .outputs = outputs, .kernel = kernel, .padding = kernel / 2, .bias = bias, .gain = 0.1};
}

// Perceptrons are 1×1 convolutions of a [B,C,1,1] map.
class Cbam final : public Attention {
 public:
  Cbam(Parameters& parameters, int64_t channels, Activation activation)
      : hidden_(parameters, "cbam.channel.0", hidden_conv(channels, hidden_channels(channels), 1, activation, false)),
        channel_(parameters, "cbam.channel.1", gate_conv(hidden_channels(channels), channels, 1)),
        spatial_(parameters, "cbam.spatial", gate_conv(2, 1, 7, false)) {}

  Attended operator()(const at::Tensor& x, Mode mode) const override {
    const auto perceptron = [&](const at::Tensor& pooled) {
      return channel_(hidden_(pooled.permute({0, 3, 1, 2}), mode), mode).permute({0, 2, 3, 1});
    };
    // The map lies as [B,H,W,C]. Reduced in that order of axes, its gradients lie so too, and are quick to add.
    const at::Tensor map = x.permute({0, 2, 3, 1});
    const at::Tensor y = map * (perceptron(map.mean({1, 2}, true)) + perceptron(map.amax({1, 2}, true))).sigmoid();
    const at::Tensor gate = spatial_(at::stack({y.mean(3), y.amax(3)}, 1), mode).sigmoid();
    return {(y * gate.permute({0, 2, 3, 1})).permute({0, 3, 1, 2}), gate};
  }

 private:
  Conv hidden_;
  Conv channel_;
  Conv spatial_;
};

class Bam final : public Attention {
 public:
  Bam(Parameters& parameters, int64_t channels, Activation activation) {
    const int64_t hidden = hidden_channels(channels);
    const ConvOptions narrowing = hidden_conv(channels, hidden, 1, activation, true);
    ConvOptions dilated = hidden_conv(hidden, hidden, 3, activation, true);
    dilated.padding = dilated.dilation = 4;
    for (const ConvOptions& options : {narrowing, gate_conv(hidden, channels, 1)})
      channel_.emplace_back(parameters, "bam.channel." + std::to_string(channel_.size()), options);
    for (const ConvOptions& options : {narrowing, dilated, dilated, gate_conv(hidden, 1, 1)})
      spatial_.emplace_back(parameters, "bam.spatial." + std::to_string(spatial_.size()), options);
  }

  Attended operator()(const at::Tensor& x, Mode mode) const override {
    const auto through = [&](const std::vector<Conv>& layers, at::Tensor y) {
      for (const Conv& layer : layers) y = layer(y, mode);
      return y;
    };
    const at::Tensor gate = (through(channel_, x.mean({2, 3}, true)) + through(spatial_, x)).sigmoid();
    return {x * (1 + gate), gate};
  }

 private:
  std::vector<Conv> channel_;
  std::vector<Conv> spatial_;
};

}  // namespace

std::unique_ptr<Attention> make_attention(config::Attention kind, Parameters& parameters, int64_t channels,
                                          Activation activation) {
  if (kind == config::Attention::kCbam) return std::make_unique<Cbam>(parameters, channels, activation);
  if (kind == config::Attention::kBam) return std::make_unique<Bam>(parameters, channels, activation);
  return nullptr;
}

}  // namespace flashcaps::nn
