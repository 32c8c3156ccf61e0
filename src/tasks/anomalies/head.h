#pragma once

#include "models/heads/head.h"
#include "tasks/measured/patch_backbone.h"

namespace flashcaps::tasks {

// Each patch as a unit vector of its last two depths. The earlier ones tell lighting from lighting, and not fault from
// none.
class UnitPatches final : public PatchBackbone {
 public:
  explicit UnitPatches(std::unique_ptr<Backbone> inner);
  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override;
};

// A patch's distance is to the nearest of a fixed number of good patches. The image's score routes over those
// distances, so that a few patches decide, and is 1 at the limit.
class AnomaliesHead final : public models::Head {
 public:
  explicit AnomaliesHead(const models::Blueprint& blueprint);

  models::Output operator()(const at::Tensor& features, nn::Mode mode) const override;
  std::vector<models::LossTerm> losses(const models::Output& output, const at::Tensor& targets,
                                       double progress) const override;

  // features [B,channels,H,W], and some rows of the bank -> [B,H,W]
  static at::Tensor distances_to(const at::Tensor& good_patches, const at::Tensor& features);
  // distances [B,H,W] -> [B,1], not yet divided by the limit
  at::Tensor routed(const at::Tensor& distances) const;

  const nn::Parameter& bank;  // [patches,channels]
  // Each is [1]: the mean and the spread of a new good patch's distance, and the limit of a good image's.
  const nn::Parameter& usual;
  const nn::Parameter& spread;
  const nn::Parameter& limit;

 private:
  double sharpness_;
};

}  // namespace flashcaps::tasks
