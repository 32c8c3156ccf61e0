#pragma once

#include <memory>
#include <span>

#include "base/random.h"
#include "config/resolve.h"
#include "nn/layers.h"

namespace flashcaps::models {

using config::Key;
using config::ModelOptions;

// What the data fixes about a network.
struct DataShape {
  int64_t channels;
  ImageSize size;
  int64_t classes;  // 0 without labels.
  bool several_labels = false;
};

struct Output {
  at::Tensor scores;               // [B,classes] in 0..1
  at::Tensor capsules;             // [B,classes,dims]; for a linear head, what it sees, [B,1,features]
  nn::NamedTensors intermediates;  // Only for Mode::kInspect.
  at::Tensor logits;               // [B,classes], if the scores are their softmax or sigmoid
  at::Tensor code;                 // [B,dims], if the model has a global code
  nn::NamedTensors for_losses;     // What else the model's own losses need.
};

// Already weighted: the loss is the terms' sum.
struct LossTerm {
  std::string name;
  at::Tensor value;
};

// What each parent of a routed layer of matrix capsules gathers from its children's activations.
struct LayerMass {
  std::string layer;
  at::Tensor mass;  // [windows,parents]
};

// Parameters of every model, each [channels], by which it normalises its input.
inline constexpr const char* kInputMean = "input.mean";
inline constexpr const char* kInputStd = "input.std";

using FeatureFunction = std::function<at::Tensor(const at::Tensor& images)>;

class Reconstruction;

// All that training, evaluation and export know of a network. forward() must be traceable with a symbolic batch,
// so it may not read the batch size.
class Model {
 public:
  explicit Model(const DataShape& data_shape);
  virtual ~Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  // images [B,channels,height,width] in 0..1
  Output forward(const at::Tensor& images, nn::Mode mode = nn::Mode::kPredict) const {
    return from_features(features(images, mode), mode);
  }

  // The two halves of forward(). The first is the backbone, whose result can be kept while it is frozen.
  virtual at::Tensor features(const at::Tensor& images, nn::Mode mode) const = 0;
  virtual Output from_features(const at::Tensor& features, nn::Mode mode) const = 0;
  // A faster features() for images of the data's size, with the weights as they are now. Null if this backbone has
  // none on its device.
  virtual FeatureFunction features_in_bf16() const { return nullptr; }
  // from_features() in a training step. A model that samples takes each image's noise from its draw; the draws of an
  // image that is in the batch twice are equal.
  virtual Output in_training(const at::Tensor& features, std::span<const Random> /*draws*/) const {
    return from_features(features, nn::Mode::kTrain);
  }
  // Whether a training step uses neither its draws nor its progress, so that a recording of it can be replayed.
  virtual bool has_unchanging_step() const { return false; }
  // The group of parameters that features() uses.
  virtual std::string backbone_group() const = 0;
  // As Backbone::blocks.
  virtual std::vector<std::string> backbone_blocks() const { return {}; }
  // Of features(): what an image is like as a whole, whatever the classes. -> [B,dims]
  virtual at::Tensor summary(const at::Tensor& features) const { return features.mean({2, 3}); }

  // Of features(), for images of the data's size. Larger images give a larger map.
  virtual ImageSize feature_size() const = 0;

  // The overlapping parts of a larger map that have that size.
  std::vector<at::Tensor> windows_of(const at::Tensor& features) const;
  // Each class's best score in any of those. -> [B,classes]
  at::Tensor best_window_scores(const at::Tensor& features) const;

  // Null if it has no decoder. Only then can its losses do without the images.
  virtual const Reconstruction* reconstruction() const { return nullptr; }
  virtual bool has_global_code() const { return false; }
  virtual std::vector<LayerMass> mass(const at::Tensor& /*images*/) const { return {}; }

  // "length", "softmax", "sigmoid", "share" or "activation"
  virtual std::string score_kind() const = 0;

  // `labels` are as in nn/capsules.h. `progress` is the fraction of training done.
  virtual std::vector<LossTerm> losses(const Output& output, const at::Tensor& images, const at::Tensor& labels,
                                       double progress) const = 0;

  // About how many floats a training step holds for each image.
  virtual double floats_per_image() const = 0;

  nn::Parameters parameters;

 protected:
  at::Tensor normalise(const at::Tensor& images) const;

 private:
  const nn::Parameter& input_mean_;
  const nn::Parameter& input_std_;
};

// A kind of network that `--model` can name.
struct Family {
  config::ModelSchema schema;
  std::string size_settings;  // The settings that shrink it, for the message when it does not fit.
  // Declares the parameters but does not allocate them.
  std::unique_ptr<Model> (*build)(const DataShape& data_shape, const ModelOptions& options);
  bool learns_without_labels = false;
  // Shrinks the batches to one size, for a network that a last batch of two or three images would throw off.
  bool evens_batches = false;
};

// Of every model's input: the least side, and that which images get if they are too large or too various to keep
// theirs.
inline constexpr int64_t kSmallestSide = 8;
inline constexpr int64_t kDefaultSide = 32;

const std::vector<config::ModelSchema>& schemas();
const Family& family_named(std::string_view name);

}  // namespace flashcaps::models
