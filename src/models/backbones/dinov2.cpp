// The vision transformer of DINOv2, with its tensors named as `transformers` names them.
#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <mutex>

#include "devices/compute.h"
#include "models/backbones/backbone.h"
#include "nn/patch_pooling.h"
#include "ops/conv2d/inference.h"

namespace flashcaps::models {
namespace {

constexpr int64_t kPatchSide = 14;
constexpr int64_t kLearntGridSide = 37;
using kernels::kHeadDims;
// Four depths of DINOv2-small at 8×8, which are 200 KB in half precision.
constexpr int64_t kMostKeptValues = 98'304;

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

// Its map has the patch tokens, pooled in squares, and then the class token at every position.
class Dinov2 final : public Backbone {
 public:
  Dinov2(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options)
      : parameters_(parameters),
        precision_(options.backbone_precision),
        class_token_(parameters.declare({.name = "dinov2.embeddings.cls_token", .shape = {1, 1, options.width}})),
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
    depths = std::min(options.depths, options.blocks);
    for (int64_t depth = 1; depth <= depths; ++depth) taps_.push_back(options.blocks * depth / depths);
    global_channels = depths * options.width;
    const auto pool_by = [&](int64_t side) {
      pool_ = side;
      shape = {2 * global_channels, {(grid.height + side - 1) / side, (grid.width + side - 1) / side}};
    };
    pool_by(2);
    if (options.head == "depths") {
      pool_by(1);
      while (shape.count() / 2 > kMostKeptValues && shape.size != ImageSize{1, 1}) pool_by(pool_ + 1);
      patches_per_position = pool_;
      patch_grid = grid;
    }
    floats_per_image = 18 * static_cast<double>(MapShape{options.width, grid}.count() * options.blocks);
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override {
    const at::Tensor patches = patches_(images, mode);
    const ImageSize grid{patches.sym_size(2).guard_int(__FILE__, __LINE__),
                         patches.sym_size(3).guard_int(__FILE__, __LINE__)};
    const int64_t pool = mode == nn::Mode::kInspect && patches_per_position > 1 ? 1 : pool_;
    if (takes_integers(patches)) {
      std::call_once(rounding_, [&] { round_weights(); });
      const at::Tensor tokens = tokens_of(patches, grid == grid_ ? usual_embeddings_ : exact_embeddings(grid));
      return map_of(with_last_norm(integers_.value()(tokens, taps_)), grid, pool);
    }
    at::Tensor x = tokens_of(patches, embeddings(grid, positions_.value));
    std::vector<at::Tensor> tapped;
    for (int64_t done = 0; const TransformerBlock& layer : layers_) {
      x = layer(x);
      if (std::ranges::count(taps_, ++done) > 0) tapped.push_back(norm_.value()(x));
    }
    return map_of(tapped, grid, pool);
  }

  FeatureFunction in_bf16() const override {
    const at::Device device = class_token_.value.device();
    if (!ops::Bf16Transformer::suits(device, global_channels / depths)) return nullptr;
    const at::NoGradGuard no_grad;
    std::vector<ops::FoldedBlock> folded(layers_.size());
    std::ranges::transform(layers_, folded.begin(), &TransformerBlock::folded);
    const ops::Bf16Transformer transformer(folded, kHeadDims, nn::LayerNorm::kEpsilon);
    return [=, this, added = exact_embeddings(grid_)](const at::Tensor& images) {
      const at::Tensor patches = [&] {
        const devices::Autocast autocast(device, true);
        return patches_(images, nn::Mode::kPredict);
      }();
      return map_of(with_last_norm(transformer(tokens_of(patches, added), taps_)), grid_, pool_);
    };
  }

 private:
  bool takes_integers(const at::Tensor& patches) const {
    using enum config::BackbonePrecision;
    return (precision_ == kInt8 || precision_ == kInt16) && !parameters_.are_borrowed() &&
           ops::suits_inference({patches, class_token_.value});
  }

  void round_weights() const {
    const c10::InferenceMode outlives_this_call(false);
    const at::NoGradGuard no_grad;
    ops::IntegerTransformer& integers =
        integers_.emplace(precision_ == config::BackbonePrecision::kInt8, nn::LayerNorm::kEpsilon);
    for (const TransformerBlock& layer : layers_) integers.add(layer.folded());
    usual_embeddings_ = exact_embeddings(grid_);
  }

  std::vector<at::Tensor> with_last_norm(std::vector<at::Tensor> standardised) const {
    const auto [weight, bias] = norm_.value().affine();
    for (at::Tensor& x : standardised) x = at::addcmul(bias, x, weight);
    return standardised;
  }

  // The patches' tokens, of [B,1 + patches,width] -> [B,width,grid.height,grid.width]
  static at::Tensor as_map(const at::Tensor& tokens, const ImageSize& grid) {
    return tokens.slice(1, 1).transpose(1, 2).unflatten(2, {grid.height, grid.width});
  }

  // The class token, and what each position adds to its patch. -> [1,1 + patches,width]
  at::Tensor embeddings(const ImageSize& grid, const at::Tensor& positions) const {
    const at::Tensor learnt = as_map(positions, {kLearntGridSide, kLearntGridSide});
    return at::cat({class_token_.value + positions.slice(1, 0, 1),
                    at::upsample_bicubic2d(learnt, {grid.height, grid.width}, false).flatten(2).transpose(1, 2)},
                   1);
  }

  // Through float64, so that they do not depend on how a CPU's own code orders the sums.
  at::Tensor exact_embeddings(const ImageSize& grid) const {
    return embeddings(grid, positions_.value.to(at::kDouble)).to(at::kFloat).contiguous();
  }

  static at::Tensor tokens_of(const at::Tensor& patches, const at::Tensor& embeddings) {
    return at::constant_pad_nd(patches.flatten(2).transpose(1, 2), {0, 0, 1, 0}) + embeddings;
  }

  at::Tensor map_of(const std::vector<at::Tensor>& tapped, const ImageSize& grid, int64_t pool) const {
    std::vector<at::Tensor> parts;
    parts.reserve(2 * tapped.size());
    for (const at::Tensor& x : tapped) {
      const at::Tensor patches = as_map(x, grid);
      const at::Tensor pooled = patches_per_position > 1
                                    ? nn::PatchSquares{pool}.pool(patches)
                                    : at::avg_pool2d(patches, {pool, pool}, {pool, pool}, {0, 0}, true);
      parts.push_back(pooled.permute({0, 2, 3, 1}));
    }
    for (const at::Tensor& x : tapped) parts.push_back(x.slice(1, 0, 1).unsqueeze(1).expand_as(parts.front()));
    return at::cat(parts, 3).permute({0, 3, 1, 2});
  }

  const nn::Parameters& parameters_;
  config::BackbonePrecision precision_;
  std::vector<int64_t> taps_;  // The blocks that the map is of, counted from 1.
  int64_t pool_ = 1;
  ImageSize grid_;  // Of patches, in images of the data's size.
  const nn::Parameter& class_token_;
  const nn::Parameter& positions_;
  nn::Conv patches_;
  std::vector<TransformerBlock> layers_;
  std::optional<nn::LayerNorm> norm_;
  // Made by the first pass that takes integers.
  mutable std::once_flag rounding_;
  mutable std::optional<ops::IntegerTransformer> integers_;
  mutable at::Tensor usual_embeddings_;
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
          {Key::width, Key::blocks, Key::depths, Key::backbone_precision},
          construct<Dinov2>,
          recognise_dinov2,
          {{"^dinov2\\.", ""}, {"^(?!classifier|embeddings.mask_token)", "dinov2."}}};
}

}  // namespace flashcaps::models
