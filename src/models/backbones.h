// The part of a network that turns images into a feature map.
#pragma once

#include "models/model.h"

namespace flashcaps::models {

struct MapShape {
  int64_t channels;
  ImageSize size;

  int64_t count() const { return channels * size.height * size.width; }
};

class Backbone {
 public:
  virtual ~Backbone() = default;

  // Normalised images [B,channels,height,width] -> [B, ...shape]
  virtual at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const = 0;

  std::string group;  // Of its parameters.
  MapShape shape;
  ops::Activation activation = ops::Activation::kRelu;
  double floats_per_image = 0;  // Of its layers' outputs.
};

// Convolutions one after another, some followed by a 2×2 max-pool.
class ConvStack final : public Backbone {
 public:
  ConvStack(std::string group, const Task& task);

  // The layer is named GROUP.NAME, or GROUP for an empty name. `options.inputs` must be `shape.channels`.
  void add(nn::Parameters& parameters, const std::string& name, const nn::ConvOptions& options, bool pooled = false);
  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override;

 private:
  std::vector<std::pair<nn::Conv, bool>> layers_;
};

// The setting that chooses between ELU and ReLU, and its value.
Setting activation_setting(ops::Activation preset);
ops::Activation chosen_activation(const Settings& settings);

// Stages of three 3×3 convolutions and a max-pool.
Schema extractor_settings(int64_t stages);
std::unique_ptr<Backbone> make_extractor(nn::Parameters& parameters, const Task& task, const Settings& settings);

// Three convolutions that each halve the side and double the channels.
enum class PoolPlace : uint8_t { kAfterActivation, kBeforeNorm };
Schema cnn_settings(int64_t width);
std::unique_ptr<Backbone> make_cnn(nn::Parameters& parameters, const Task& task, const Settings& settings,
                                   PoolPlace pool);

// ResNet-18 without its pooling and classifier.
Schema resnet_settings();
std::unique_ptr<Backbone> make_resnet18(nn::Parameters& parameters, const Task& task, const Settings& settings);

}  // namespace flashcaps::models
