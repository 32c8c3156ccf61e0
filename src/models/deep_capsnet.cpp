#include "models/chain.h"
#include "models/families.h"

namespace flashcaps::models {
namespace {

std::unique_ptr<Model> build_deep_capsnet(const DataShape& data_shape, const ModelOptions& options) {
  auto model = std::make_unique<Chain>(data_shape);
  nn::Parameters& parameters = model->parameters;
  model->backbone = make_backbone(parameters, data_shape, options);
  const int64_t channels = model->backbone->shape.channels;
  model->attention = nn::make_attention(options.attention, parameters, channels, ops::Activation::kRelu);
  const Pooling everywhere{{1, 1}};
  if (options.head == config::HeadKind::kTokens) {
    model->head = make_token_head(parameters, data_shape, options, *model->backbone);
    return model;
  }
  if (options.head == config::HeadKind::kLinear) {
    model->head = make_linear_head(parameters, data_shape, channels, everywhere, kLabelSmoothing);
    return model;
  }
  if (options.head == config::HeadKind::kPositions) {
    model->head =
        make_position_head(parameters, data_shape, options, channels, {model->backbone->shape.at_most(options.grid)});
    return model;
  }
  // With this gain, a primary capsule of eight dimensions starts at a length of about two thirds.
  model->head = make_capsule_head(parameters, data_shape, options, everywhere,
                                  {.inputs = channels, .kernel = 1, .batch_norm = true, .gain = 0.5, .uses_muon = true},
                                  {.few_children = true, .smoothing = kLabelSmoothing});
  return model;
}

}  // namespace

Family deep_capsnet_family() {
  return {
      .schema = {"deep-capsnet", joined({residual_backbone().keys, {Key::attention, Key::head}, capsule_head_keys()}),
                 [](config::Options& options) {
                   options.backbone = "residual";
                   options.head = config::HeadKind::kPositions;
                   options.decoder = false;
                   options.lr = 0.003;
                 }},
      .size_settings = "width or primary_types",
      .build = build_deep_capsnet,
      .evens_batches = true,
  };
}

}  // namespace flashcaps::models
