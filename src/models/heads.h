// The part of a network that turns a feature map into scores, with the losses that train it.
#pragma once

#include "models/backbones.h"

namespace flashcaps::models {

class Head {
 public:
  virtual ~Head() = default;

  virtual Output operator()(const at::Tensor& features, nn::Mode mode) const = 0;
  virtual std::vector<LossTerm> losses(const Output& output, const at::Tensor& images,
                                       const at::Tensor& labels) const = 0;

  std::string score_kind;
  double floats_per_image = 0;
};

// Primary capsules, dynamic routing and the decoder. The map is first averaged down to `grid`. The settings fix the
// outputs of `primary`.
Schema capsule_head_settings();
std::unique_ptr<Head> make_capsule_head(nn::Parameters& parameters, const Task& task, const Settings& settings,
                                        const ImageSize& grid, nn::ConvOptions primary);

// One linear layer on the map, averaged down to `grid`.
std::unique_ptr<Head> make_linear_head(nn::Parameters& parameters, const Task& task, const MapShape& grid);

}  // namespace flashcaps::models
