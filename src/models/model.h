#pragma once

#include "models/presets.h"
#include "nn/attention.h"

namespace flashcaps::models {

// Parameters of every model, each [channels], by which it normalises its input.
inline constexpr const char* kInputMean = "input.mean";
inline constexpr const char* kInputStd = "input.std";

// Of every model's input: the least side, and that which images get if they are too large or too various to keep
// theirs.
inline constexpr int64_t kSmallestSide = 8;
inline constexpr int64_t kDefaultSide = 32;

// Every network: a backbone, attention if there is any, and a head. forward() must be traceable with a symbolic batch,
// so no part may read the batch size.
class Model {
 public:
  // Declares the parameters, but does not allocate them. The task must outlive it.
  Model(const Preset& preset, const DataShape& input, const tasks::Task& task, const ModelOptions& options);

  // images [B,channels,height,width] in 0..1
  Output forward(const at::Tensor& images, nn::Mode mode = nn::Mode::kPredict) const {
    return from_features(features(images, mode), mode);
  }
  // The two halves of forward(). The first is the backbone, whose result can be kept while it is frozen. A training
  // step gives `draws`, for Head::in_training().
  at::Tensor features(const at::Tensor& images, nn::Mode mode) const;
  Output from_features(const at::Tensor& features, nn::Mode mode, std::span<const Random> draws = {}) const;
  // features() of a distorted view of each image, for the losses of a head that compares views.
  at::Tensor view_features(const at::Tensor& images, nn::Mode mode, std::vector<Random> draws = {},
                           bool may_mirror = false) const;
  // A faster features() for images of the data's size, with the weights as they are now. Null if this backbone has
  // none on its device.
  FeatureFunction features_in_bf16() const;

  // Whether features() uses the parameter of this name.
  bool is_of_features(const std::string& name) const {
    return name.starts_with(backbone->group + ".") || name.starts_with("input.");
  }

  // Of those parameters' values.
  uint64_t digest_of_features() const;
  // Of features(): what an image is like as a whole, whatever the classes. -> unit vectors [B,dims]
  at::Tensor direction(const at::Tensor& features) const;
  // The overlapping parts of a larger image's features that have the backbone's own size.
  std::vector<at::Tensor> windows_of(const at::Tensor& features) const;
  std::vector<LayerMass> mass(const at::Tensor& images) const;

  // `progress` is the fraction of training done.
  std::vector<LossTerm> losses(const Output& output, const at::Tensor& images, const at::Tensor& targets,
                               double progress) const;
  // About how many floats a training step holds for each image.
  double floats_per_image() const;

  nn::Parameters parameters;
  std::unique_ptr<Backbone> backbone;
  std::unique_ptr<nn::Attention> attention;
  std::unique_ptr<Head> head;

 private:
  at::Tensor normalise(const at::Tensor& images) const;

  const nn::Parameter& input_mean_;
  const nn::Parameter& input_std_;
};

}  // namespace flashcaps::models
