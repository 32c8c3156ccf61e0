#include "models/backbones/conv_stack.h"
#include "models/chain.h"
#include "models/families.h"

namespace flashcaps::models {
namespace {

// The paper's 9 from 27 pixels up. Smaller images get the largest odd size within a third of their side, since two 9×9
// kernels would leave few primary capsules or none.
int64_t kernel_size(const ImageSize& size) {
  return std::clamp<int64_t>((std::min(size.height, size.width) / 3 - 1) | 1, 3, 9);
}

std::unique_ptr<Model> build_capsnet(const DataShape& data_shape, const ModelOptions& options) {
  const int64_t channels = options.channels;
  const int64_t kernel = kernel_size(data_shape.size);
  const ops::Activation activation = activation_of(options);
  // AdamW's rates follow the size of the weights: the first layer has few inputs, the second very many.
  nn::ConvOptions first{
      .inputs = data_shape.channels, .outputs = channels, .kernel = kernel, .activation = activation, .lr_scale = 6};
  nn::ConvOptions primary{.inputs = channels, .kernel = kernel, .stride = 2, .gain = 0.5, .lr_scale = 0.4};
  if (options.muon) {
    first.uses_muon = primary.uses_muon = true;
    first.lr_scale = primary.lr_scale = 1;
    // Muon holds the norms, so the gains last. ELU is nearly linear on small values, and short capsules learn faster.
    first.gain = 6;
    primary.gain = 0.15 / first.gain;
  }
  auto model = std::make_unique<Chain>(data_shape);
  auto features = std::make_unique<ConvStack>("features", data_shape);
  features->add(model->parameters, "", first);
  model->backbone = std::move(features);
  model->attention = nn::make_attention(options.attention, model->parameters, channels, activation);
  model->head = make_capsule_head(model->parameters, data_shape, options, {model->backbone->shape.size}, primary);
  return model;
}

}  // namespace

Family capsnet_family() {
  return {
      .schema = {"capsnet", joined({{Key::channels, Key::activation, Key::attention, Key::muon}, capsule_head_keys()}),
                 [](config::Options& options) {
                   options.activation = config::Activation::kRelu;
                   options.attention = config::Attention::kNone;
                 }},
      .size_settings = "primary_types or channels",
      .build = build_capsnet,
  };
}

}  // namespace flashcaps::models
