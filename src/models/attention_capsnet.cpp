#include "models/chain.h"
#include "models/families.h"

namespace flashcaps::models {
namespace {

std::unique_ptr<Model> build_attention_capsnet(const Task& task, const Settings& settings) {
  auto model = std::make_unique<Chain>(task);
  nn::Parameters& parameters = model->parameters;
  const auto make_backbone = settings.text("backbone") == "extractor" ? make_extractor : make_resnet18;
  model->backbone = make_backbone(parameters, task, settings);
  const auto [channels, size] = model->backbone->shape;
  const ops::Activation activation = chosen_activation(settings);
  model->attention = nn::make_attention(settings.text("attention"), parameters, channels, activation);
  const bool rms = settings.text("pooling") == "rms";
  if (settings.text("head") == "linear") {
    model->head = make_linear_head(parameters, task, channels, {{1, 1}, rms});
    return model;
  }
  const int64_t most = settings.integer("grid");
  const ImageSize grid{std::min(size.height, most), std::min(size.width, most)};
  nn::ConvOptions primary =
      nn::hidden_conv(channels, 0, std::min<int64_t>({3, grid.height, grid.width}), activation, false);
  primary.padding = 0;
  model->head = make_capsule_head(parameters, task, settings, {grid, rms}, primary);
  return model;
}

}  // namespace

Family attention_capsnet_family() {
  return {
      .name = "attention-capsnet",
      .settings =
          joined({{Setting::choice("backbone", {"extractor", "resnet18"}, "what turns images into features")},
                  extractor_settings(2),
                  resnet_settings(),
                  {Setting::choice("attention", {"cbam", "bam", "none"}, "after the backbone"),
                   Setting::choice("head", {"capsules", "linear"}, "linear shows what the capsules add"),
                   Setting::integer("grid", 8, 1, 1e5, "a larger feature map is pooled down to this side")
                       .only_with("head", "capsules"),
                   Setting::choice("pooling", {"mean", "rms"}, "rms, the root mean square, favours small objects")},
                  capsule_head_settings()}),
      .smallest_side = 8,
      .default_side = 32,
      .size_settings = "width or primary_types, or decoder=off",
      .build = build_attention_capsnet,
  };
}

}  // namespace flashcaps::models
