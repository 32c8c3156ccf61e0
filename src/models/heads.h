// The part of a network that turns a feature map into scores, with the losses that train it.
#pragma once

#include "models/backbones/backbone.h"
#include "nn/capsules.h"
#include "nn/routing_rule.h"

namespace flashcaps::models {

// Brings a map of another size to a head's own.
struct Pooling {
  ImageSize grid;
  bool rms = false;  // In place of the mean.

  // [B,C,H,W] -> [B,C,grid.height,grid.width]
  at::Tensor operator()(const at::Tensor& features) const;
};

class Head {
 public:
  virtual ~Head() = default;

  virtual Output operator()(const at::Tensor& features, nn::Mode mode) const = 0;
  virtual std::vector<LossTerm> losses(const Output& output, const at::Tensor& images,
                                       const at::Tensor& labels) const = 0;
  virtual const Reconstruction* reconstruction() const { return nullptr; }

  std::string score_kind;
  bool has_global_code = false;
  double floats_per_image = 0;

 protected:
  at::Tensor scores_of(const at::Tensor& logits) const {
    return score_kind == "sigmoid" ? logits.sigmoid() : logits.softmax(1);
  }
};

// Of the routing to the class capsules.
nn::RoutingOptions routing_options(const ModelOptions& options, int64_t children, int64_t dims, int64_t classes);

// Where a head departs from the papers'.
struct CapsuleTraining {
  bool few_children = false;        // As in nn::RoutingOptions.
  bool shares_matrices = false;     // Between positions.
  std::optional<double> smoothing;  // Adds nn::length_cross_entropy() to the margin loss.
};

// Primary capsules, dynamic routing and the decoder. The options fix the outputs of `primary`.
config::Keys capsule_head_keys();
std::unique_ptr<Head> make_capsule_head(nn::Parameters& parameters, const DataShape& data_shape,
                                        const ModelOptions& options, const Pooling& pooling, nn::ConvOptions primary,
                                        const CapsuleTraining& training = {});

// A capsule head whose primary capsules are a 1×1 convolution of the map, pooled to `grid`. Positions share their
// matrices, so a part votes alike wherever it is.
std::unique_ptr<Head> make_position_head(nn::Parameters& parameters, const DataShape& data_shape,
                                         const ModelOptions& options, int64_t channels, const Pooling& pooling);
inline constexpr double kLabelSmoothing = 0.2;

// Routes each position of the backbone's map to the classes, so that the couplings show where a class is.
std::unique_ptr<Head> make_token_head(nn::Parameters& parameters, const DataShape& data_shape,
                                      const ModelOptions& options, const Backbone& backbone);

// One linear layer on the pooled map.
std::unique_ptr<Head> make_linear_head(nn::Parameters& parameters, const DataShape& data_shape, int64_t channels,
                                       const Pooling& pooling, double smoothing = 0);

}  // namespace flashcaps::models
