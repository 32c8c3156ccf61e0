// One linear layer on the pooled map, which shows what capsules add.
#include <ATen/ATen.h>

#include "models/heads/head.h"

namespace flashcaps::models {
namespace {

class LinearHead final : public LogitHead {
 public:
  LinearHead(const Blueprint& blueprint, int64_t side, double smoothing)
      : LogitHead(blueprint, smoothing),
        pooling_(Pooling::at_most(side, blueprint)),
        linear_(blueprint.parameters, "linear", MapShape{blueprint.backbone.shape.channels, pooling_.grid}.count(),
                blueprint.outputs(), {.lr_scale = 2, .per_class = true}) {}

  Output operator()(const at::Tensor& features, nn::Mode /*mode*/) const override {
    const at::Tensor pooled = pooling_(features).flatten(1);
    const at::Tensor logits = nn::widened(linear_(pooled));
    return {.scores = task.scores_of(logits), .capsules = nn::widened(pooled).unsqueeze(1), .logits = logits};
  }

 private:
  Pooling pooling_;
  nn::Linear linear_;
};

}  // namespace

at::Tensor Pooling::operator()(const at::Tensor& features) const {
  if (features.sym_size(2) == grid.height && features.sym_size(3) == grid.width) return features;
  const auto average = [&](const at::Tensor& x) {
    return grid == ImageSize{1, 1} ? x.mean({2, 3}, true) : at::adaptive_avg_pool2d(x, {grid.height, grid.width});
  };
  return rms ? nn::root_mean_square(features, average) : average(features);
}

std::unique_ptr<Head> linear_head(const Blueprint& blueprint) { return std::make_unique<LinearHead>(blueprint, 1, 0); }
std::unique_ptr<Head> grid_linear_head(const Blueprint& blueprint) {
  return std::make_unique<LinearHead>(blueprint, 4, 0);
}
std::unique_ptr<Head> smoothed_linear_head(const Blueprint& blueprint) {
  return std::make_unique<LinearHead>(blueprint, 1, kLabelSmoothing);
}

}  // namespace flashcaps::models
