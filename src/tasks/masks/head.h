#pragma once

#include "models/heads/head.h"
#include "nn/layers.h"
#include "tasks/measured/patch_backbone.h"

namespace flashcaps::tasks {

// The transformer sees the image at half its size, so each of its patches is this many pixels a side.
inline constexpr int64_t kPatchPixels = 28;

// Its map has each patch's pixels and then its features, so that the kept features hold all that the head needs.
class PatchesWithPixels final : public PatchBackbone {
 public:
  PatchesWithPixels(std::unique_ptr<Backbone> inner, int64_t image_channels);
  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override;
};

// The patches say what is where, at a quarter of the resolution. A small convolutional network draws the edges from
// the pixels. Between them, each cell routes to the classes that are like it in this very image.
class MasksHead final : public models::Head {
 public:
  explicit MasksHead(const models::Blueprint& blueprint);

  models::Output operator()(const at::Tensor& features, nn::Mode mode) const override;
  // Only a few small windows of each image pass through the convolutions.
  models::Output in_training(const at::Tensor& features, std::span<const Random> draws) const override;
  std::vector<models::LossTerm> losses(const models::Output& output, const at::Tensor& targets,
                                       double progress) const override;

 private:
  // Each is [B,channels,H,W].
  struct Coarse {
    at::Tensor pixels;
    at::Tensor logits;   // At a quarter of their resolution.
    at::Tensor context;  // For each patch.
  };
  // Any `kept` [B,1,1,features] multiplies the patches' features.
  Coarse read_patches(const at::Tensor& features, const at::Tensor& kept = {}) const;
  at::Tensor refine(const Coarse& coarse, nn::Mode mode) const;
  at::Tensor route(const at::Tensor& logits, const at::Tensor& cells, nn::Mode mode) const;

  int64_t classes_, pixel_values_;
  bool is_routed_;
  nn::Linear hidden_, patch_logits_, cell_logits_, context_;
  nn::Conv stem_, fine_, down_, guess_, first_middle_, second_middle_, middle_logits_, poses_, up_, last_, detail_;
  const nn::Parameter& agreement_gain_;
};

}  // namespace flashcaps::tasks
