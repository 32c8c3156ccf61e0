#include "models/heads/reconstruction.h"

#include "tasks/losses.h"

namespace flashcaps::models {

Reconstruction::Reconstruction(nn::Parameters& parameters, const DataShape& image, int64_t inputs, double weight)
    : image_(image),
      weight_(weight),
      first_(parameters, "decoder.0", inputs, 512, {.per_class = true}),
      second_(parameters, "decoder.1", 512, 1024),
      last_(parameters, "decoder.2", 1024, image.channels * image.size.height * image.size.width) {}

// capsules [B,classes,dims]; `chosen` is as targets are.
at::Tensor Reconstruction::draw(const at::Tensor& capsules, const at::Tensor& chosen) const {
  const at::Tensor masked = capsules * tasks::indicators(chosen, capsules.size(1)).unsqueeze(-1);
  const at::Tensor pixels = nn::widened(last_(second_(first_(masked.flatten(1)).relu()).relu())).sigmoid();
  return pixels.unflatten(1, {image_.channels, image_.size.height, image_.size.width});
}

void Reconstruction::show(Output& output) const {
  constexpr int64_t kMostVariedDims = 32;
  constexpr int64_t kSteps = 7;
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

at::Tensor Reconstruction::operator()(const Output& output, const at::Tensor& targets) const {
  const int64_t classes = output.scores.size(1);
  return draw(output.capsules, at::where(tasks::is_labelled(targets).unsqueeze(1), tasks::indicators(targets, classes),
                                         tasks::indicators(output.scores.argmax(1), classes)));
}

LossTerm Reconstruction::loss(const Output& output, const at::Tensor& images, const at::Tensor& targets) const {
  const at::Tensor drawn =
      learns_from_winners ? draw(output.capsules, output.scores.argmax(1)) : (*this)(output, targets);
  return {"reconstruction", weight_ * (drawn - images).flatten(1).square().sum(1).mean()};
}

}  // namespace flashcaps::models
