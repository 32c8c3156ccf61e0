#include "models/chain.h"
#include "models/families.h"

namespace flashcaps::models {
namespace {

// The paper's 9 from 27 pixels up. Smaller images get the largest odd size within a third of their side, since two 9×9
// kernels would leave few primary capsules or none.
int64_t kernel_size(const ImageSize& size) {
  return std::clamp<int64_t>((std::min(size.height, size.width) / 3 - 1) | 1, 3, 9);
}

// The convolutions' learning rates follow the size of their weights: the first has few inputs, the second very many.
std::unique_ptr<Model> build_capsnet(const Task& task, const Settings& settings) {
  const int64_t channels = settings.integer("channels");
  const int64_t kernel = kernel_size(task.size);
  const ops::Activation activation = chosen_activation(settings);
  auto model = std::make_unique<Chain>(task);
  auto features = std::make_unique<ConvStack>("features", task);
  features->add(model->parameters, "",
                {.inputs = task.channels, .outputs = channels, .kernel = kernel, .activation = activation, .rate = 6});
  model->backbone = std::move(features);
  model->attention = nn::make_attention(settings.text("attention"), model->parameters, channels, activation);
  model->head = make_capsule_head(model->parameters, task, settings, {model->backbone->shape.size},
                                  {.inputs = channels, .kernel = kernel, .stride = 2, .gain = 0.5, .rate = 0.4});
  return model;
}

}  // namespace

Family capsnet_family() {
  return {
      .name = "capsnet",
      .settings = joined({{Setting::integer("channels", 256, 1, 1e6, "channels of the first convolution"),
                           activation_setting(ops::Activation::kRelu),
                           Setting::choice("attention", {"none", "cbam", "bam"}, "after the first convolution")},
                          capsule_head_settings()}),
      .smallest_side = 8,
      .default_side = 32,
      .size_settings = "primary_types or channels",
      .build = build_capsnet,
  };
}

}  // namespace flashcaps::models
