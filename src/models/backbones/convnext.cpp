// ConvNeXt, with its tensors named as timm names them.
#include <ATen/ATen.h>

#include "models/backbones/backbone.h"

namespace flashcaps::models {
namespace {

struct ConvnextSize {
  std::string_view name;
  int64_t width;  // Of the first stage; each doubles.
  std::array<int, 4> depths;
};
constexpr std::array kConvnextSizes{
    ConvnextSize{"convnext_tiny", 96, {3, 3, 9, 3}}, ConvnextSize{"convnext_small", 96, {3, 3, 27, 3}},
    ConvnextSize{"convnext_base", 128, {3, 3, 27, 3}}, ConvnextSize{"convnext_large", 192, {3, 3, 27, 3}}};

// Between the layers a map is [B,H,W,C].
at::Tensor convolve_pixels(const nn::Conv& conv, const at::Tensor& x, nn::Mode mode) {
  return conv(x.permute({0, 3, 1, 2}), mode).permute({0, 2, 3, 1});
}

class ConvnextBlock {
 public:
  ConvnextBlock(nn::Parameters& parameters, const std::string& name, int64_t width)
      : depthwise_(parameters, name + ".conv_dw",
                   {.inputs = width, .outputs = width, .kernel = 7, .padding = 3, .groups = width}),
        norm_(parameters, name + ".layer_norm", width),
        mlp_(parameters, name + ".mlp", width),
        scale_(parameters.declare({.name = name + ".gamma", .shape = {width}, .initial_mean = 1e-6})) {}

  at::Tensor operator()(const at::Tensor& x, nn::Mode mode) const {
    return at::addcmul(x, mlp_(norm_(convolve_pixels(depthwise_, x, mode))), scale_.value);
  }

 private:
  nn::Conv depthwise_;
  nn::LayerNorm norm_;
  nn::Mlp mlp_;
  const nn::Parameter& scale_;
};

class Convnext final : public Backbone {
 public:
  Convnext(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options) {
    if (std::min(data_shape.size.height, data_shape.size.width) < 32)
      throw UsageError("convnext needs an image_size of at least 32");
    const ConvnextSize& size = variant_in(kConvnextSizes, options);
    group = "convnext";
    shape = {data_shape.channels, data_shape.size};
    for (int number = 0; number < 4; ++number) {
      const std::string name = fmt::format("convnext.stages.{}", number);
      const int64_t width = size.width << number;
      // The first stage shrinks the image by four and then normalises; the others normalise and then shrink by two.
      const int64_t stride = number == 0 ? 4 : 2;
      Stage& stage = stages_.emplace_back(
          nn::LayerNorm(parameters, number == 0 ? "convnext.stem.1" : name + ".downsample.0",
                        number == 0 ? width : shape.channels),
          nn::Conv(parameters, number == 0 ? "convnext.stem.0" : name + ".downsample.1",
                   {.inputs = shape.channels, .outputs = width, .kernel = stride, .stride = stride}));
      shape = {width, {shape.size.height / stride, shape.size.width / stride}};
      for (int block = 0; block < size.depths.at(number); ++block) {
        const std::string block_name = fmt::format("{}.blocks.{}", name, block);
        stage.blocks.emplace_back(parameters, block_name, width);
        blocks.push_back(block_name + ".");
        floats_per_image += 12 * static_cast<double>(shape.count());
      }
    }
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override {
    at::Tensor x = images.permute({0, 2, 3, 1}).contiguous();
    for (const Stage& stage : stages_) {
      x = &stage == &stages_.front() ? stage.norm(convolve_pixels(stage.shrink, x, mode))
                                     : convolve_pixels(stage.shrink, stage.norm(x), mode);
      for (const ConvnextBlock& block : stage.blocks) x = block(x, mode);
    }
    return x.permute({0, 3, 1, 2});
  }

 private:
  struct Stage {
    nn::LayerNorm norm;
    nn::Conv shrink;
    std::vector<ConvnextBlock> blocks;
  };
  std::vector<Stage> stages_;
};

}  // namespace

BackboneKind convnext_backbone() {
  return {"convnext",
          {Key::variant},
          construct<Convnext>,
          recognise_timm<kConvnextSizes>,
          {{"^(?!head)", "convnext."}, {"(\\d)\\.norm\\.", "$1.layer_norm."}}};
}

}  // namespace flashcaps::models
