#include "eval/evidence.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/autograd.h>

namespace flashcaps::eval {
namespace {

// Of the class's lead over the mean of all, unless it stands alone.
at::Tensor gradient_maps(const models::Model& model, const at::Tensor& features, const at::Tensor& classes,
                         bool is_alone) {
  const at::AutoGradMode with_gradients(true);
  const at::Tensor leaf = features.detach().requires_grad_();
  const at::Tensor logits = model.from_features(leaf, nn::Mode::kPredict).own_logits();
  const at::Tensor lead = (is_alone ? logits : logits - logits.mean(1, true)).gather(1, classes.unsqueeze(1)).sum();
  return (torch::autograd::grad({lead}, {leaf}).front() * features).sum(1).relu().detach();
}

}  // namespace

at::Tensor scaled_maps(const store::Classifier& classifier, const at::Tensor& features) {
  return classifier.mean_over_folds(features, [](const store::Classifier& fold, const at::Tensor& own) {
    const at::Tensor parts = fold.model->from_features(own, nn::Mode::kInspect).intermediates.at("parts");
    return tasks::part_densities(parts).relu() / fold.calibration.value().map_scale;
  });
}

at::Tensor evidence_maps(const store::Classifier& classifier, const at::Tensor& features, const at::Tensor& classes) {
  const auto of_classes = [&](const at::Tensor& all) {
    return all.index({at::arange(classes.size(0), classes.options()), classes});
  };
  if (maps_share_a_scale(classifier)) return of_classes(scaled_maps(classifier, features)).cpu();
  if (!classifier.folds.empty()) {
    const at::Tensor mean = classifier.mean_over_folds(
        features,
        [&](const store::Classifier& fold, const at::Tensor& own) { return evidence_maps(fold, own, classes); });
    return mean / mean.amax({1, 2}, true).clamp_min(1e-30);
  }
  const models::Model& model = *classifier.model;
  const nn::NamedTensors shown = model.from_features(features, nn::Mode::kInspect).intermediates;
  if (shown.contains("parts")) {
    const at::Tensor parts = of_classes(shown.at("parts")).relu().cpu();
    return parts / parts.amax({1, 2}, true).clamp_min(1e-30);
  }
  const at::Tensor maps = shown.contains("evidence")
                              ? of_classes(shown.at("evidence"))
                              : gradient_maps(model, features, classes, !classifier.task->kind.classes_compete);
  // A single position is often an accident of the backbone, and a patch of them is not.
  const at::Tensor taps = at::tensor({1.0F, 2.0F, 1.0F});
  const at::Tensor smooth =
      at::conv2d(maps.cpu().unsqueeze(1), at::outer(taps, taps).view({1, 1, 3, 3}), {}, 1, 1).squeeze(1);
  return smooth / smooth.amax({1, 2}, true).clamp_min(1e-30);
}

}  // namespace flashcaps::eval
