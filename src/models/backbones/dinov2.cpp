// The vision transformer of DINOv2, with its tensors named as `transformers` names them.
#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "devices/compute.h"
#include "models/backbones/backbone.h"

namespace flashcaps::models {
namespace {

constexpr int64_t kPatchSide = 14;
constexpr int64_t kLearntGridSide = 37;
constexpr int64_t kHeadDims = 64;

class TransformerBlock {
 public:
  TransformerBlock(nn::Parameters& parameters, const std::string& name, int64_t width)
      : first_norm_(parameters, name + "norm1", width),
        query_(parameters, name + "attention.attention.query", width, width),
        key_(parameters, name + "attention.attention.key", width, width),
        value_(parameters, name + "attention.attention.value", width, width),
        output_(parameters, name + "attention.output.dense", width, width),
        first_scale_(parameters.declare({.name = name + "layer_scale1.lambda1", .shape = {width}, .initial_mean = 1})),
        second_norm_(parameters, name + "norm2", width),
        mlp_(parameters, name + "mlp", width),
        second_scale_(
            parameters.declare({.name = name + "layer_scale2.lambda1", .shape = {width}, .initial_mean = 1})) {}

  // [B,tokens,width]
  at::Tensor operator()(const at::Tensor& x) const {
    const at::Tensor normed = first_norm_(x);
    const auto by_head = [&](const nn::Linear& layer) {
      return layer(normed).unflatten(2, {-1, kHeadDims}).transpose(1, 2);
    };
    const at::Tensor attended = at::scaled_dot_product_attention(by_head(query_), by_head(key_), by_head(value_));
    const at::Tensor y = at::addcmul(x, output_(attended.transpose(1, 2).flatten(2)), first_scale_.value);
    return at::addcmul(y, mlp_(second_norm_(y)), second_scale_.value);
  }

  ops::FoldedBlock folded() const {
    const auto scaled = [](const nn::Linear& layer, const nn::Parameter& scale) {
      return ops::Affine{layer.affine().weight * scale.value.unsqueeze(1), layer.affine().bias * scale.value};
    };
    const auto [query, key, value] = std::tuple(query_.affine(), key_.affine(), value_.affine());
    return {first_norm_.fold_into(
                {at::cat({query.weight, key.weight, value.weight}), at::cat({query.bias, key.bias, value.bias})}),
            scaled(output_, first_scale_), second_norm_.fold_into(mlp_.first.affine()),
            scaled(mlp_.second, second_scale_)};
  }

 private:
  nn::LayerNorm first_norm_;
  nn::Linear query_, key_, value_, output_;
  const nn::Parameter& first_scale_;
  nn::LayerNorm second_norm_;
  nn::Mlp mlp_;
  const nn::Parameter& second_scale_;
};

// Its map has the patch tokens, averaged two by two, and then the class token at every position.
class Dinov2 final : public Backbone {
 public:
  Dinov2(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options)
      : class_token_(parameters.declare({.name = "dinov2.embeddings.cls_token", .shape = {1, 1, options.width}})),
        positions_(parameters.declare({.name = "dinov2.embeddings.position_embeddings",
                                       .shape = {1, 1 + kLearntGridSide * kLearntGridSide, options.width},
                                       .initial_std = 0.02})),
        patches_(
            parameters, "dinov2.embeddings.patch_embeddings.projection",
            {.inputs = data_shape.channels, .outputs = options.width, .kernel = kPatchSide, .stride = kPatchSide}) {
    const ImageSize grid = grid_ = {data_shape.size.height / kPatchSide, data_shape.size.width / kPatchSide};
    if (grid.height * grid.width == 0 || options.width % kHeadDims != 0)
      throw UsageError("dinov2 needs an image_size of at least {}, and a width that {} divides", kPatchSide, kHeadDims);
    for (int64_t block = 0; block < options.blocks; ++block)
      layers_.emplace_back(parameters, blocks.emplace_back(fmt::format("dinov2.encoder.layer.{}.", block)),
                           options.width);
    norm_.emplace(parameters, "dinov2.layernorm", options.width);
    group = "dinov2";
    shape = {2 * options.width, {(grid.height + 1) / 2, (grid.width + 1) / 2}};
    global_channels = options.width;
    floats_per_image = 18 * static_cast<double>(MapShape{options.width, grid}.count() * options.blocks);
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override {
    const at::Tensor patches = patches_(images, mode);
    const ImageSize grid{patches.sym_size(2).guard_int(__FILE__, __LINE__),
                         patches.sym_size(3).guard_int(__FILE__, __LINE__)};
    at::Tensor x = tokens_of(patches, embeddings(grid));
    for (const TransformerBlock& layer : layers_) x = layer(x);
    return map_of(norm_.value()(x), grid);
  }

  FeatureFunction in_bf16() const override {
    const at::Device device = class_token_.value.device();
    if (!ops::FrozenTransformer::suits(device, global_channels)) return nullptr;
    const at::NoGradGuard no_grad;
    std::vector<ops::FoldedBlock> folded(layers_.size());
    std::ranges::transform(layers_, folded.begin(), &TransformerBlock::folded);
    const ops::FrozenTransformer transformer(folded, kHeadDims, nn::LayerNorm::kEpsilon);
    const at::Tensor weight = norm_.value().affine().weight.repeat(2).view({-1, 1, 1});
    const at::Tensor bias = norm_.value().affine().bias.repeat(2).view({-1, 1, 1});
    return [=, this, added = embeddings(grid_).contiguous()](const at::Tensor& images) {
      const at::Tensor patches = [&] {
        const devices::Autocast autocast(device, true);
        return patches_(images, nn::Mode::kPredict);
      }();
      // The last norm's weight and bias can follow the averaging, which leaves a quarter of the values.
      return at::addcmul(bias, map_of(transformer(tokens_of(patches, added)), grid_), weight);
    };
  }

 private:
  // The patches' tokens, of [B,1 + patches,width] -> [B,width,grid.height,grid.width]
  static at::Tensor as_map(const at::Tensor& tokens, const ImageSize& grid) {
    return tokens.slice(1, 1).transpose(1, 2).unflatten(2, {grid.height, grid.width});
  }

  // The class token, and what each position adds to its patch. -> [1,1 + patches,width]
  at::Tensor embeddings(const ImageSize& grid) const {
    const at::Tensor learnt = as_map(positions_.value, {kLearntGridSide, kLearntGridSide});
    return at::cat({class_token_.value + positions_.value.slice(1, 0, 1),
                    at::upsample_bicubic2d(learnt, {grid.height, grid.width}, false).flatten(2).transpose(1, 2)},
                   1);
  }

  static at::Tensor tokens_of(const at::Tensor& patches, const at::Tensor& embeddings) {
    return at::constant_pad_nd(patches.flatten(2).transpose(1, 2), {0, 0, 1, 0}) + embeddings;
  }

  static at::Tensor map_of(const at::Tensor& x, const ImageSize& grid) {
    const at::Tensor map = at::avg_pool2d(as_map(x, grid), {2, 2}, {2, 2}, {0, 0}, true);
    return at::cat({map, x.select(1, 0).unsqueeze(2).unsqueeze(3).expand_as(map)}, 1);
  }

  ImageSize grid_;  // Of patches, in images of the data's size.
  const nn::Parameter& class_token_;
  const nn::Parameter& positions_;
  nn::Conv patches_;
  std::vector<TransformerBlock> layers_;
  std::optional<nn::LayerNorm> norm_;
};

bool recognise_dinov2(const Json& config, ModelOptions& options) {
  if (config.value("model_type", "") != "dinov2") return false;
  options.width = config.value("hidden_size", 0);
  options.blocks = config.value("num_hidden_layers", 0);
  // Another kind is refused here, before its weights are downloaded.
  return config.value("num_attention_heads", 0) * kHeadDims == options.width &&
         !config.value("use_swiglu_ffn", false) && config.value("hidden_act", "gelu") == "gelu" &&
         config.value("layer_norm_eps", 1e-6) == 1e-6 && config.value("patch_size", kPatchSide) == kPatchSide &&
         config.value("image_size", kLearntGridSide * kPatchSide) / kPatchSide == kLearntGridSide &&
         config.value("mlp_ratio", 4.0) == 4 && config.value("num_channels", 3) == 3 && config.value("qkv_bias", true);
}

}  // namespace

BackboneKind dinov2_backbone() {
  return {"dinov2",
          {Key::width, Key::blocks},
          construct<Dinov2>,
          recognise_dinov2,
          {{"^dinov2\\.", ""}, {"^(?!classifier|embeddings.mask_token)", "dinov2."}}};
}

}  // namespace flashcaps::models
