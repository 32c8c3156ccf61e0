// ResNets, without their pooling and classifier.
#include <ATen/ATen.h>

#include "models/backbones/backbone.h"

namespace flashcaps::models {
namespace {

using ops::Activation;

struct ResnetSize {
  std::string_view name;
  bool has_bottlenecks;
  std::array<int, 4> depths;
};
constexpr std::array kResnetSizes{
    ResnetSize{"resnet18", false, {2, 2, 2, 2}}, ResnetSize{"resnet34", false, {3, 4, 6, 3}},
    ResnetSize{"resnet50", true, {3, 4, 6, 3}}, ResnetSize{"resnet101", true, {3, 4, 23, 3}},
    ResnetSize{"resnet152", true, {3, 8, 36, 3}}};

nn::ConvOptions normed_conv(int64_t inputs, int64_t outputs, int64_t kernel, int64_t stride, Activation activation) {
  nn::ConvOptions options = nn::hidden_conv(inputs, outputs, kernel, activation, true);
  options.stride = stride;
  return options;
}

// With more `outputs` than `width`, it is a bottleneck.
class ResnetBlock {
 public:
  ResnetBlock(nn::Parameters& parameters, const std::string& name, int64_t inputs, int64_t width, int64_t outputs,
              int64_t stride) {
    const auto add = [&](const nn::ConvOptions& conv) {
      convs_.emplace_back(parameters, fmt::format("{}conv{}", name, convs_.size() + 1), conv);
    };
    const bool is_bottleneck = outputs > width;
    if (is_bottleneck) add(normed_conv(inputs, width, 1, 1, Activation::kRelu));
    add(normed_conv(is_bottleneck ? width : inputs, width, 3, stride, Activation::kRelu));
    add(normed_conv(width, outputs, is_bottleneck ? 1 : 3, 1, Activation::kRelu));
    if (inputs != outputs)
      shortcut_.emplace(parameters, name + "downsample", normed_conv(inputs, outputs, 1, stride, Activation::kNone));
  }

  at::Tensor operator()(const at::Tensor& x, nn::Mode mode) const {
    at::Tensor y = x;
    for (const nn::Conv& conv : std::span(convs_).first(convs_.size() - 1)) y = conv(y, mode);
    return convs_.back()(y, mode, shortcut_ ? (*shortcut_)(x, mode) : x);
  }

 private:
  std::vector<nn::Conv> convs_;
  std::optional<nn::Conv> shortcut_;
};

bool has_imagenet_stem(const ImageSize& size, config::ResnetStem stem) {
  return stem == config::ResnetStem::kImagenet ||
         (stem == config::ResnetStem::kAuto && std::max(size.height, size.width) > 64);
}

class Resnet final : public Backbone {
 public:
  Resnet(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options)
      : imagenet_stem_(has_imagenet_stem(data_shape.size, options.resnet_stem)),
        pyramid_(options.pyramid),
        stem_(parameters, "resnet.conv1",
              normed_conv(data_shape.channels, 64, imagenet_stem_ ? 7 : 3, imagenet_stem_ ? 2 : 1, Activation::kRelu)) {
    const ResnetSize& size = options.backbone == "resnet18" ? kResnetSizes.front() : variant_in(kResnetSizes, options);
    group = "resnet";
    shape = {64, data_shape.size};
    if (imagenet_stem_) halve();
    floats_per_image = 2 * static_cast<double>(shape.count());
    if (imagenet_stem_) halve();
    for (int layer = 0; layer < 4; ++layer) {
      const int64_t width = 64 << layer;
      const int64_t outputs = size.has_bottlenecks ? 4 * width : width;
      for (int block = 0; block < size.depths.at(layer); ++block) {
        const int64_t stride = layer > 0 && block == 0 ? 2 : 1;
        blocks.push_back(fmt::format("resnet.layer{}.{}.", layer + 1, block));
        layers_.at(layer).emplace_back(parameters, blocks.back(), shape.channels, width, outputs, stride);
        shape.channels = outputs;
        if (stride > 1) halve();
        floats_per_image += 5 * static_cast<double>(shape.count());
      }
    }
    if (pyramid_) shape.channels += shape.channels / 4 + shape.channels / 2;
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override {
    at::Tensor x = stem_(images, mode);
    if (imagenet_stem_) x = at::max_pool2d(x, {3, 3}, {2, 2}, {1, 1}, {1, 1});
    std::vector<at::Tensor> maps;
    for (const std::vector<ResnetBlock>& layer : layers_) {
      for (const ResnetBlock& block : layer) x = block(x, mode);
      maps.push_back(x);
    }
    if (!pyramid_) return x;
    const auto halved = [](const at::Tensor& map) {
      return nn::root_mean_square(map,
                                  [](const at::Tensor& x) { return at::avg_pool2d(x, {2, 2}, {2, 2}, {0, 0}, true); });
    };
    return at::cat({halved(halved(maps[1])), halved(maps[2]), x}, 1);
  }

 private:
  void halve() { shape.size = {(shape.size.height + 1) / 2, (shape.size.width + 1) / 2}; }

  bool imagenet_stem_;
  bool pyramid_;
  nn::Conv stem_;
  std::array<std::vector<ResnetBlock>, 4> layers_;
};

}  // namespace

BackboneKind resnet_backbone() {
  return {"resnet",
          {Key::variant, Key::resnet_stem, Key::pyramid},
          construct<Resnet>,
          recognise_timm<kResnetSizes>,
          {{"^(?!fc)", "resnet."}, {"downsample\\.0\\.", "downsample."}, {"downsample\\.1\\.", "downsample.norm."}}};
}

BackboneKind resnet18_backbone() {
  return {"resnet18", {Key::resnet_stem, Key::pyramid}, construct<Resnet>, nullptr, resnet_backbone().renames};
}

}  // namespace flashcaps::models
