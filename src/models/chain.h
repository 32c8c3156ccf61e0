#pragma once

#include <ATen/ops/cat.h>

#include "models/heads.h"
#include "nn/attention.h"

namespace flashcaps::models {

// A backbone, attention if there is any, and a head. A family's `build` fills in the parts, in that order.
class Chain final : public Model {
 public:
  using Model::Model;

  at::Tensor features(const at::Tensor& images, nn::Mode mode) const override {
    return (*backbone)(normalise(images), mode);
  }
  FeatureFunction features_in_bf16() const override {
    const FeatureFunction narrow = backbone->in_bf16();
    return narrow ? [=, this](const at::Tensor& images) { return narrow(normalise(images)); } : narrow;
  }
  Output from_features(const at::Tensor& features, nn::Mode mode) const override {
    if (!attention) return (*head)(features, mode);
    const nn::Attended attended = (*attention)(features, mode);
    Output output = (*head)(attended.features, mode);
    if (mode == nn::Mode::kInspect) output.intermediates["attention"] = attended.gate.mean(1);
    return output;
  }
  std::vector<LossTerm> losses(const Output& output, const at::Tensor& images, const at::Tensor& labels,
                               double /*progress*/) const override {
    return head->losses(output, images, labels);
  }

  bool has_unchanging_step() const override { return true; }
  const Reconstruction* reconstruction() const override { return head->reconstruction(); }
  std::string backbone_group() const override { return backbone->group; }
  std::vector<std::string> backbone_blocks() const override { return backbone->blocks; }
  bool has_global_code() const override { return head->has_global_code; }
  at::Tensor summary(const at::Tensor& features) const override {
    at::Tensor mean = Model::summary(features);
    if (backbone->global_channels == 0) return mean;
    const int64_t local = backbone->shape.channels - backbone->global_channels;
    return at::cat({nn::unit_vectors(mean.slice(1, 0, local)), nn::unit_vectors(mean.slice(1, local))}, 1);
  }
  ImageSize feature_size() const override { return backbone->shape.size; }
  std::string score_kind() const override { return head->score_kind; }
  // The backward holds the gradients of about two layers at a time.
  double floats_per_image() const override {
    const auto map = static_cast<double>(backbone->shape.count());
    return backbone->floats_per_image + (attention ? 6 : 2) * map + head->floats_per_image;
  }

  std::unique_ptr<Backbone> backbone;
  std::unique_ptr<nn::Attention> attention;
  std::unique_ptr<Head> head;
};

}  // namespace flashcaps::models
