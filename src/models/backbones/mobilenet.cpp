// MobileNetV3, up to its last feature map.
#include <ATen/ATen.h>

#include "models/backbones/backbone.h"

namespace flashcaps::models {
namespace {

struct MobileBlockShape {
  int stage;
  int64_t kernel, stride, hidden, outputs;
  int64_t squeezed;  // Channels of its squeeze-and-excite gate, or 0.
  bool hard_swish;   // In place of ReLU.
};

// clang-format off
constexpr std::array<MobileBlockShape, 11> kSmallMobileBlocks{{
    {0, 3, 2, 16, 16, 8, false},
    {1, 3, 2, 72, 24, 0, false}, {1, 3, 1, 88, 24, 0, false},
    {2, 5, 2, 96, 40, 24, true}, {2, 5, 1, 240, 40, 64, true}, {2, 5, 1, 240, 40, 64, true},
    {3, 5, 1, 120, 48, 32, true}, {3, 5, 1, 144, 48, 40, true},
    {4, 5, 2, 288, 96, 72, true}, {4, 5, 1, 576, 96, 144, true}, {4, 5, 1, 576, 96, 144, true}}};
constexpr std::array<MobileBlockShape, 15> kLargeMobileBlocks{{
    {0, 3, 1, 16, 16, 0, false},
    {1, 3, 2, 64, 24, 0, false}, {1, 3, 1, 72, 24, 0, false},
    {2, 5, 2, 72, 40, 24, false}, {2, 5, 1, 120, 40, 32, false}, {2, 5, 1, 120, 40, 32, false},
    {3, 3, 2, 240, 80, 0, true}, {3, 3, 1, 200, 80, 0, true}, {3, 3, 1, 184, 80, 0, true}, {3, 3, 1, 184, 80, 0, true},
    {4, 3, 1, 480, 112, 120, true}, {4, 3, 1, 672, 112, 168, true},
    {5, 5, 2, 672, 160, 168, true}, {5, 5, 1, 960, 160, 240, true}, {5, 5, 1, 960, 160, 240, true}}};
// clang-format on

struct MobilenetSize {
  std::string_view name;
  std::span<const MobileBlockShape> blocks;
};
constexpr std::array kMobilenetSizes{MobilenetSize{"mobilenetv3_small_100", kSmallMobileBlocks},
                                     MobilenetSize{"mobilenetv3_large_100", kLargeMobileBlocks}};

nn::ConvOptions mobile_conv(ops::Activation activation, int64_t inputs, int64_t outputs, int64_t kernel = 1,
                            int64_t stride = 1, int64_t groups = 1) {
  return {.inputs = inputs,
          .outputs = outputs,
          .kernel = kernel,
          .stride = stride,
          .padding = kernel / 2,
          .groups = groups,
          .activation = activation,
          .batch_norm = true};
}

// Widens, filters each channel, perhaps gates the channels, and narrows again.
class MobileBlock {
 public:
  MobileBlock(nn::Parameters& parameters, const std::string& name, int64_t inputs, const MobileBlockShape& shape)
      : is_residual_(shape.stride == 1 && inputs == shape.outputs) {
    const auto activation = shape.hard_swish ? ops::Activation::kHardSwish : ops::Activation::kRelu;
    const auto add = [&](const nn::ConvOptions& conv) {
      convs_.emplace_back(parameters, fmt::format("{}conv{}", name, convs_.size() + 1), conv);
    };
    if (shape.stage > 0) add(mobile_conv(activation, inputs, shape.hidden));
    add(mobile_conv(activation, shape.hidden, shape.hidden, shape.kernel, shape.stride, shape.hidden));
    add(mobile_conv(ops::Activation::kNone, shape.hidden, shape.outputs));
    if (shape.squeezed == 0) return;
    gate_.emplace_back(parameters, name + "se.conv_reduce",
                       nn::ConvOptions{.inputs = shape.hidden, .outputs = shape.squeezed, .kernel = 1});
    gate_.emplace_back(parameters, name + "se.conv_expand",
                       nn::ConvOptions{.inputs = shape.squeezed, .outputs = shape.hidden, .kernel = 1});
  }

  at::Tensor operator()(const at::Tensor& x, nn::Mode mode) const {
    at::Tensor y = x;
    for (const nn::Conv& conv : std::span(convs_).first(convs_.size() - 1)) y = conv(y, mode);
    if (!gate_.empty()) {
      const at::Tensor gate = at::hardsigmoid(gate_[1](gate_[0](y.mean({2, 3}, true), mode).relu(), mode));
      y = gate.requires_grad() ? y * gate : y.mul_(gate);
    }
    return convs_.back()(y, mode, is_residual_ ? x : at::Tensor());
  }

 private:
  bool is_residual_;
  std::vector<nn::Conv> convs_;
  std::vector<nn::Conv> gate_;
};

class Mobilenet final : public Backbone {
 public:
  Mobilenet(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options)
      : stem_(parameters, "mobilenet.conv1", mobile_conv(ops::Activation::kHardSwish, data_shape.channels, 16, 3, 2)) {
    const auto shrunk = [](ImageSize size, int64_t by) {
      return ImageSize{(size.height + by - 1) / by, (size.width + by - 1) / by};
    };
    group = "mobilenet";
    is_light = true;
    shape = {16, shrunk(data_shape.size, 2)};
    std::map<int, int> in_stage;
    for (const MobileBlockShape& block : variant_in(kMobilenetSizes, options).blocks) {
      blocks.push_back(fmt::format("mobilenet.blocks.{}.{}.", block.stage, in_stage[block.stage]++));
      layers_.emplace_back(parameters, blocks.back(), shape.channels, block);
      floats_per_image += 6 * static_cast<double>(MapShape{block.hidden, shape.size}.count());
      shape = {block.outputs, shrunk(shape.size, block.stride)};
    }
    last_.emplace(parameters, fmt::format("mobilenet.blocks.{}.0.conv1", in_stage.size()),
                  mobile_conv(ops::Activation::kHardSwish, shape.channels, 6 * shape.channels));
    shape.channels *= 6;
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override {
    at::Tensor x = stem_(images, mode);
    for (const MobileBlock& layer : layers_) x = layer(x, mode);
    return last_.value()(x, mode);
  }

 private:
  nn::Conv stem_;
  std::vector<MobileBlock> layers_;
  std::optional<nn::Conv> last_;
};

}  // namespace

BackboneKind mobilenetv3_backbone() {
  return {"mobilenetv3",
          {Key::variant},
          construct<Mobilenet>,
          recognise_timm<kMobilenetSizes>,
          {{"^(?!conv_head|classifier)", "mobilenet."},
           {"(blocks\\.0\\.0)\\.conv_dw", "$1.conv1"},
           {"(blocks\\.0\\.0)\\.conv_pw", "$1.conv2"},
           {"\\.conv(_stem|_pw)?\\.", ".conv1."},
           {"conv_dw", "conv2"},
           {"conv_pwl", "conv3"}}};
}

}  // namespace flashcaps::models
