// On kept features, the head of several depths is cheap enough to fit once for each of several folds. The held-out
// logits then choose its settings and stand in for validation images, so that the final head can learn from every
// image.
#pragma once

#include "store/classifier.h"

namespace flashcaps::train {

struct Plan;

struct CrossFolds {
  int64_t count = 0;     // 0 if the images cannot be parted.
  at::Tensor of_images;  // [training images]
  // Positions among those: the images whose classes the other folds have too, or a sample of very many.
  at::Tensor scored;

  // Groups and copies stay whole.
  static CrossFolds of(const data::Dataset& dataset, const data::Subset& images, const tasks::Task& task, int64_t seed);
};

using LearningCurve = decltype(store::Lineage::learning_curve);
struct CrossFitted {
  std::vector<at::Tensor> held_out_logits;  // Of the scored images, after each epoch.
  LearningCurve learning_curve;
};

// Sets all of the plan's head but its votes, which are left to the loop. `options` must have their steps.
CrossFitted cross_fit(const Plan& plan, const config::Options& options);

struct HeldOutScore {
  double loss;
  std::optional<double> accuracy;  // Of classes.
};
HeldOutScore score_held_out(const Plan& plan, const at::Tensor& logits);

// Stores such logits in the plan's model, unless it has validation images. Returns the images that it then has them
// for.
data::Subset stand_in_for_validation(Plan& plan, const at::Tensor& logits);

}  // namespace flashcaps::train
