#pragma once

#include "models/heads/depths.h"
#include "train/plan.h"

namespace flashcaps::train {

// What the fits of a head for each fold have in common. An image is known by its position among the training images.
class FoldFit {
 protected:
  FoldFit(const Plan& plan, const config::Options& options);

  // Calls visit(position of the first, features).
  void for_each_piece(int64_t view, const std::function<void(int64_t, const at::Tensor&)>& visit) const;
  // Positions among the scored images.
  at::Tensor scored_in(int64_t fold) const;
  at::Tensor positions_of(at::IntArrayRef rows) const;
  // Fits both standardisers, which need no labels. -> what the linear term sees, [views,images,dims], on the CPU
  at::Tensor standardise(const models::DepthsHead& head) const;

  // The folds' parameters learn side by side, on the batches of the run itself, so that each image is read once for
  // all. `outputs_of` gives [B,folds × outputs] from a map's local channels. In its own fold, an image has the target
  // `none`. Returns the scored images' held-out outputs for each epoch: those of its steps, and at last the final ones.
  std::vector<at::Tensor> learn_each_fold(
      nn::Parameters& parameters, const std::function<at::Tensor(const at::Tensor& features)>& outputs_of,
      const std::function<at::Tensor(const at::Tensor& outputs, const at::Tensor& targets)>& loss_of,
      const at::Scalar& none) const;

  const Plan& plan_;
  const config::Options& options_;
  const data::Subset& images_;
  const CrossFolds& folds_;
  at::Device device_;
  at::Tensor targets_;  // Of all the images.

 private:
  at::Tensor position_of_row_;
};

}  // namespace flashcaps::train
