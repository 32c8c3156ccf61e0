#include "models/backbones/conv_stack.h"

namespace flashcaps::models {
namespace {

// Stages of three 3×3 convolutions and a max-pool.
std::unique_ptr<Backbone> make_extractor(nn::Parameters& parameters, const DataShape& data_shape,
                                         const ModelOptions& options) {
  constexpr std::array kWidening{1, 4, 8};
  auto stack = std::make_unique<ConvStack>("extractor", data_shape);
  for (int64_t stage = 0; stage < options.stages; ++stage) {
    for (int layer = 0; layer < 3; ++layer) {
      nn::ConvOptions conv = nn::hidden_conv(stack->shape.channels, options.width * kWidening.at(stage), 3,
                                             activation_of(options), options.batch_norm);
      if (layer == 2) conv.pool = nn::Pool::kAfterActivation;
      if (options.muon && options.batch_norm) {
        conv.uses_muon = true;
        conv.lr_scale = 1;  // Muon's step is relative to the weight already.
        conv.initialiser = pass_inputs_through;
      }
      stack->add(parameters, fmt::format("{}.{}", stage, layer), conv);
    }
  }
  return stack;
}

}  // namespace

void pass_inputs_through(at::Tensor& weight) {
  const at::Tensor copies = weight.slice(0, 0, weight.size(1)).zero_();
  copies.select(3, 1).select(2, 1).fill_diagonal_(1);
}

ConvStack::ConvStack(std::string group, const DataShape& data_shape) {
  this->group = std::move(group);
  shape = {data_shape.channels, data_shape.size};
}

void ConvStack::add(nn::Parameters& parameters, const std::string& name, const nn::ConvOptions& conv) {
  const nn::Conv& layer = layers_.emplace_back(parameters, name.empty() ? group : group + "." + name, conv);
  const auto [height, width] = shape.size;
  // A step holds the convolution's output, and more maps of that size for a batch norm and for GELU.
  const MapShape convolved{conv.outputs, {layer.convolved_side(height), layer.convolved_side(width)}};
  floats_per_image += static_cast<double>(convolved.count()) * (conv.gelu ? 3.5 : conv.batch_norm ? 2 : 1);
  shape = {conv.outputs, {layer.output_side(height), layer.output_side(width)}};
}

at::Tensor ConvStack::operator()(const at::Tensor& images, nn::Mode mode) const {
  at::Tensor x = images;
  for (const nn::Conv& layer : layers_) x = layer(x, mode);
  return x;
}

BackboneKind extractor_backbone() {
  return {"extractor", {Key::width, Key::stages, Key::activation, Key::batch_norm, Key::muon}, make_extractor};
}

BackboneKind cnn_backbone() { return {"cnn", {Key::width, Key::batch_norm}, make_cnn<nn::Pool::kAfterActivation>}; }

}  // namespace flashcaps::models
