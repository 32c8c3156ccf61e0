#include "models/chain.h"
#include "models/families.h"

namespace flashcaps::models {
namespace {

std::unique_ptr<Model> build_attention_capsnet(const DataShape& data_shape, const ModelOptions& options) {
  auto model = std::make_unique<Chain>(data_shape);
  nn::Parameters& parameters = model->parameters;
  model->backbone = make_backbone(parameters, data_shape, options);
  const int64_t channels = model->backbone->shape.channels;
  const ops::Activation activation = activation_of(options);
  model->attention = nn::make_attention(options.attention, parameters, channels, activation);
  const bool rms = options.pooling == config::PoolingKind::kRms;
  if (options.head == config::HeadKind::kTokens) {
    model->head = make_token_head(parameters, data_shape, options, *model->backbone);
    return model;
  }
  if (options.head == config::HeadKind::kLinear) {
    model->head = make_linear_head(parameters, data_shape, channels, {{1, 1}, rms});
    return model;
  }
  const ImageSize grid = model->backbone->shape.at_most(options.grid);
  if (options.head == config::HeadKind::kPositions) {
    model->head = make_position_head(parameters, data_shape, options, channels, {grid, rms});
    return model;
  }
  nn::ConvOptions primary =
      nn::hidden_conv(channels, 0, std::min<int64_t>({3, grid.height, grid.width}), activation, false);
  primary.padding = 0;
  model->head = make_capsule_head(parameters, data_shape, options, {grid, rms}, primary);
  return model;
}

}  // namespace

Family attention_capsnet_family() {
  config::Keys keys = joined(
      {{Key::backbone, Key::activation, Key::attention, Key::head, Key::grid, Key::pooling}, capsule_head_keys()});
  for (const BackboneKind& backbone : backbones()) keys = joined({keys, backbone.keys});
  return {
      .schema = {"attention-capsnet", keys},
      .size_settings = "width or primary_types, or decoder=off",
      .build = build_attention_capsnet,
  };
}

}  // namespace flashcaps::models
