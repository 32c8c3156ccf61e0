#include <ATen/ATen.h>
#include <fmt/format.h>

#include "models/backbones.h"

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
  Resnet18(nn::Parameters& parameters, const Task& task, bool imagenet_stem, bool pyramid)
      : imagenet_stem_(imagenet_stem),
        pyramid_(pyramid),
        stem_(parameters, "resnet.conv1",
              normed_conv(task.channels, 64, imagenet_stem ? 7 : 3, imagenet_stem ? 2 : 1, Activation::kRelu)) {
    group = "resnet";
    shape = {64, task.size};
    if (imagenet_stem) halve();
    floats_per_image = 2 * static_cast<double>(shape.count());
    if (imagenet_stem) halve();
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
    if (pyramid) shape.channels += 128 + 256;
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

Schema resnet_settings() {
  return only_with(
      "backbone", "resnet18",
      {Setting::choice("stem", {"auto", "small", "imagenet"},
                       "the ResNet's first layer; imagenet shrinks by 4, and auto takes it above 64 pixels"),
       Setting::on_off("pyramid", false, "the head also sees the ResNet's second and third layers")});
}

std::unique_ptr<Backbone> make_resnet18(nn::Parameters& parameters, const Task& task, const Settings& settings) {
  const std::string stem = settings.text("stem");
  const bool large = std::max(task.size.height, task.size.width) > 64;
  return std::make_unique<Resnet18>(parameters, task, stem == "imagenet" || (stem == "auto" && large),
                                    settings.on("pyramid"));
}

}  // namespace flashcaps::models
