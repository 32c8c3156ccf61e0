#include "models/reconstruction.h"

#include <ATen/ATen.h>

namespace flashcaps::models {

Reconstruction::Reconstruction(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options,
                               int64_t dims)
    : data_shape_(data_shape),
      weight_(options.reconstruction_weight),
      decoder_(parameters, "decoder", data_shape.classes, dims,
               data_shape.channels * data_shape.size.height * data_shape.size.width) {}

void Reconstruction::show(Output& output) const {
  constexpr int64_t kMostVariedDims = 32;
  constexpr int64_t kSteps = 7;
  const auto draw = [&](const at::Tensor& capsules, const at::Tensor& chosen) {
    return decoder_(capsules, chosen)
        .unflatten(1, {data_shape_.channels, data_shape_.size.height, data_shape_.size.width});
  };
  const at::Tensor winners = output.scores.argmax(1);
  output.intermediates["reconstruction"] = draw(output.capsules, winners);

  // Up to the root mean square of the capsule's values, which suits matrices too. At a length of one in 16 dimensions
  // that is the customary 0.25.
  const at::Tensor first = output.capsules[0];
  const at::Tensor reach = first[winners[0].item<int64_t>()].square().mean().sqrt();
  const at::Tensor axes = at::eye(std::min(first.size(1), kMostVariedDims), first.size(1), first.options());
  const at::Tensor moves = reach * at::linspace(-1, 1, kSteps, first.options()).unsqueeze(1) * axes.unsqueeze(1);
  const at::Tensor varied = first + moves.flatten(0, 1).unsqueeze(1);
  output.intermediates["variations"] = draw(varied, winners[0].expand(varied.size(0))).unflatten(0, {-1, kSteps});
}

at::Tensor Reconstruction::operator()(const Output& output, const at::Tensor& labels) const {
  const int64_t classes = output.scores.size(1);
  const at::Tensor chosen = at::where(nn::is_labelled(labels).unsqueeze(1), nn::indicators(labels, classes),
                                      nn::indicators(output.scores.argmax(1), classes));
  return decoder_(output.capsules, chosen)
      .unflatten(1, {data_shape_.channels, data_shape_.size.height, data_shape_.size.width});
}

LossTerm Reconstruction::loss(const Output& output, const at::Tensor& images, const at::Tensor& labels) const {
  return {"reconstruction", weight_ * ((*this)(output, labels) - images).flatten(1).square().sum(1).mean()};
}

}  // namespace flashcaps::models
