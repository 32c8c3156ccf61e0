#pragma once

#include "models/backbones/backbone.h"

namespace flashcaps::tasks {

// A frozen transformer that gives each of its patches, and nothing of the whole image.
class PatchBackbone : public models::Backbone {
 public:
  explicit PatchBackbone(std::unique_ptr<Backbone> inner) : inner_(std::move(inner)) {
    if (inner_->patch_grid.height == 0) throw UsageError("masks and anomalies need a DINOv2 as their backbone");
    group = inner_->group;
    depths = inner_->depths;
    shape = {inner_->shape.channels - inner_->global_channels, inner_->patch_grid};
    floats_per_image = 4 * static_cast<double>(shape.count());
  }

 protected:
  // -> [B,H,W,depths × width]
  at::Tensor patches_of(const at::Tensor& images) const {
    return (*inner_)(images, nn::Mode::kInspect)
        .permute({0, 2, 3, 1})
        .slice(3, 0, inner_->shape.channels - inner_->global_channels);
  }

 private:
  std::unique_ptr<Backbone> inner_;
};

}  // namespace flashcaps::tasks
