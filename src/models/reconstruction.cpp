#include "models/reconstruction.h"

#include <ATen/ATen.h>

namespace flashcaps::models {

Schema Reconstruction::settings(bool preset) {
  return {Setting::on_off("decoder", preset, "reconstruct the image from its class capsule"),
          Setting::number("reconstruction_weight", 0.0005, 0, 1e3, "weight of the summed squared error")};
}

Reconstruction::Reconstruction(nn::Parameters& parameters, const Task& task, const Settings& settings, int64_t dims)
    : task_(task),
      weight_(settings.number("reconstruction_weight")),
      decoder_(parameters, "decoder", task.classes, dims, task.channels * task.size.height * task.size.width) {}

void Reconstruction::show(Output& output) const {
  output.intermediates["reconstruction"] = decoder_(output.capsules, output.scores.argmax(1))
                                               .unflatten(1, {task_.channels, task_.size.height, task_.size.width});
}

LossTerm Reconstruction::loss(const Output& output, const at::Tensor& images, const at::Tensor& labels) const {
  const at::Tensor drawn = decoder_(output.capsules, at::where(labels >= 0, labels, output.scores.argmax(1)));
  return {"reconstruction", weight_ * (drawn - images.flatten(1)).square().sum(1).mean()};
}

}  // namespace flashcaps::models
