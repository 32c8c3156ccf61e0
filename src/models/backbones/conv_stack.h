#pragma once

#include "models/backbones/backbone.h"

namespace flashcaps::models {

// Initialises a 3×3 convolution's weight: as many outputs as there are inputs start as copies of them.
void pass_inputs_through(at::Tensor& weight);

// Convolutions one after another.
class ConvStack : public Backbone {
 public:
  ConvStack(std::string group, const DataShape& data_shape);

  // The layer is named GROUP.NAME, or GROUP for an empty name. `conv.inputs` must be `shape.channels`.
  void add(nn::Parameters& parameters, const std::string& name, const nn::ConvOptions& conv);
  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override;

 protected:
  std::vector<nn::Conv> layers_;
};

// Three convolutions that each halve the side and double the channels.
template <nn::Pool kPool>
std::unique_ptr<Backbone> make_cnn(nn::Parameters& parameters, const DataShape& data_shape,
                                   const ModelOptions& options) {
  auto stack = std::make_unique<ConvStack>("cnn", data_shape);
  for (int layer = 0; layer < 3; ++layer) {
    nn::ConvOptions conv =
        nn::hidden_conv(stack->shape.channels, options.width << layer, 3, ops::Activation::kRelu, options.batch_norm);
    conv.pool = kPool;
    stack->add(parameters, std::to_string(layer), conv);
  }
  return stack;
}

}  // namespace flashcaps::models
