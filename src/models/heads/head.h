// The part of a network that turns a feature map into scores, with the losses that train it.
#pragma once

#include <span>

#include "base/random.h"
#include "models/backbones/backbone.h"
#include "models/heads/reconstruction.h"
#include "nn/routing_rule.h"
#include "tasks/task.h"

namespace flashcaps::models {

// All that a head is built from.
struct Blueprint {
  nn::Parameters& parameters;
  DataShape input;
  const ModelOptions& options;
  const tasks::Task& task;
  const Backbone& backbone;

  int64_t outputs() const { return task.classes.empty() ? options.capsules : std::ssize(task.classes); }
  // Of the routing to those.
  nn::RoutingOptions routing(int64_t children, int64_t dims) const {
    return {children, outputs(), dims, options.class_dims, options.iterations, options.routing};
  }
};

class Head {
 public:
  explicit Head(const Blueprint& blueprint) : task(blueprint.task) {}
  virtual ~Head() = default;

  virtual Output operator()(const at::Tensor& features, nn::Mode mode) const = 0;
  // A head that samples takes each image's noise from its draw. The draws of an image that is in the batch twice are
  // equal.
  virtual Output in_training(const at::Tensor& features, std::span<const Random> /*draws*/) const {
    return (*this)(features, nn::Mode::kTrain);
  }
  // All but the decoder's. `progress` is the fraction of training done.
  virtual std::vector<LossTerm> losses(const Output& output, const at::Tensor& targets, double progress) const = 0;
  // If it `compares_views`: further terms, from the features of a distorted view of the same images.
  virtual std::vector<LossTerm> losses_between_views(const Output& /*output*/, const at::Tensor& /*features*/,
                                                     const at::Tensor& /*targets*/) const {
    return {};
  }
  virtual std::vector<LayerMass> mass(const at::Tensor& /*features*/) const { return {}; }
  bool losses_need_images() const { return reconstruction || compares_views; }

  const tasks::Task& task;
  std::string score_kind = "length";  // Or "softmax", "sigmoid", "share" or "activation".
  bool has_logits = false;
  bool has_global_code = false;
  bool takes_half = false;        // It standardises its features, and loses nothing if they are kept in half precision.
  bool learns_from_half = false;  // The same in training alone.
  bool shows_parts = false;  // As the intermediate "parts" [B,classes,H,W], which sum to each class's routed score.
  bool has_unchanging_step = true;  // It uses neither draws nor progress, so a recording of a step can be replayed.
  bool compares_views = false;
  double floats_per_image = 0;
  std::optional<Reconstruction> reconstruction;

 protected:
  void add_decoder(const Blueprint& blueprint, int64_t dims) {
    if (blueprint.options.decoder)
      reconstruction.emplace(blueprint.parameters, blueprint.input, blueprint.outputs() * dims,
                             blueprint.options.reconstruction_weight);
  }
};

// One whose scores are the task's function of its logits.
class LogitHead : public Head {
 public:
  explicit LogitHead(const Blueprint& blueprint, double smoothing = 0) : Head(blueprint), smoothing_(smoothing) {
    score_kind = task.kind.score_kind;
    has_logits = true;
  }
  std::vector<LossTerm> losses(const Output& output, const at::Tensor& targets, double /*progress*/) const override {
    return {{"cross_entropy", task.cross_entropy(output.logits, targets, smoothing_)}};
  }

 private:
  double smoothing_;
};

// Brings a map of another size to a head's own.
struct Pooling {
  ImageSize grid;
  bool rms = false;  // In place of the mean.

  // To the backbone's own size, or at most `side`, as the options say.
  static Pooling at_most(int64_t side, const Blueprint& of) {
    return {of.backbone.shape.at_most(side), of.options.pooling == config::PoolingKind::kRms};
  }
  // [B,C,H,W] -> [B,C,grid.height,grid.width]
  at::Tensor operator()(const at::Tensor& features) const;
};

inline constexpr double kLabelSmoothing = 0.2;

using HeadMaker = std::unique_ptr<Head>(const Blueprint& blueprint);
#define HEAD(name) HeadMaker name##_head;
#include "models/heads/table.inc"
#undef HEAD
// These belong to presets of their own.
HeadMaker pooled_capsules_head, strided_capsules_head, smoothed_linear_head, grid_linear_head, matrix_head,
    infomax_head;

}  // namespace flashcaps::models
