#include <ATen/ATen.h>
#include <fmt/format.h>

#include "models/backbones/backbone.h"

namespace flashcaps::models {
namespace {

using ops::Activation;

nn::ConvOptions normed_conv(int64_t inputs, int64_t outputs, int64_t kernel, int64_t stride, Activation activation) {
  nn::ConvOptions options = nn::hidden_conv(inputs, outputs, kernel, activation, true);
  options.stride = stride;
  return options;
}

class Block {
 public:
  Block(nn::Parameters& parameters, const std::string& name, int64_t inputs, int64_t outputs, int64_t stride)
      : first_(parameters, name + ".conv1", normed_conv(inputs, outputs, 3, stride, Activation::kRelu)),
        second_(parameters, name + ".conv2", normed_conv(outputs, outputs, 3, 1, Activation::kNone)) {
    if (stride > 1)
      shortcut_.emplace(parameters, name + ".downsample", normed_conv(inputs, outputs, 1, stride, Activation::kNone));
  }

  at::Tensor operator()(const at::Tensor& x, nn::Mode mode) const {
    return (second_(first_(x, mode), mode) + (shortcut_ ? (*shortcut_)(x, mode) : x)).relu_();
  }

 private:
  nn::Conv first_;
  nn::Conv second_;
  std::optional<nn::Conv> shortcut_;
};

class Resnet18 final : public Backbone {
 public:
  Resnet18(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options)
      : imagenet_stem_(options.resnet_stem == config::ResnetStem::kImagenet ||
                       (options.resnet_stem == config::ResnetStem::kAuto &&
                        std::max(data_shape.size.height, data_shape.size.width) > 64)),
        pyramid_(options.pyramid),
        stem_(parameters, "resnet.conv1",
              normed_conv(data_shape.channels, 64, imagenet_stem_ ? 7 : 3, imagenet_stem_ ? 2 : 1, Activation::kRelu)) {
    group = "resnet";
    shape = {64, data_shape.size};
    if (imagenet_stem_) halve();
    floats_per_image = 2 * static_cast<double>(shape.count());
    if (imagenet_stem_) halve();
    for (int layer = 1; layer <= 4; ++layer) {
      for (int block = 0; block < 2; ++block) {
        const int64_t stride = layer > 1 && block == 0 ? 2 : 1;
        blocks_.emplace_back(parameters, fmt::format("resnet.layer{}.{}", layer, block), shape.channels,
                             shape.channels * stride, stride);
        shape.channels *= stride;
        if (stride > 1) halve();
        floats_per_image += 5 * static_cast<double>(shape.count());
      }
    }
    if (pyramid_) shape.channels += 128 + 256;
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override {
    at::Tensor x = stem_(images, mode);
    if (imagenet_stem_) x = at::max_pool2d(x, 3, 2, 1);
    std::vector<at::Tensor> layers;
    for (size_t block = 0; block < blocks_.size(); block += 2)
      layers.push_back(x = blocks_[block + 1](blocks_[block](x, mode), mode));
    if (!pyramid_) return x;
    const auto halved = [](const at::Tensor& map) {
      return nn::root_mean_square(map, [](const at::Tensor& x) { return at::avg_pool2d(x, 2, 2, 0, true); });
    };
    return at::cat({halved(halved(layers[1])), halved(layers[2]), x}, 1);
  }

 private:
  void halve() { shape.size = {(shape.size.height + 1) / 2, (shape.size.width + 1) / 2}; }

  bool imagenet_stem_;
  bool pyramid_;
  nn::Conv stem_;
  std::vector<Block> blocks_;
};

}  // namespace

BackboneKind resnet18_backbone() { return {"resnet18", {Key::resnet_stem, Key::pyramid}, construct<Resnet18>}; }

}  // namespace flashcaps::models
