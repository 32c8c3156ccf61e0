#include "models/chain.h"
#include "models/families.h"

namespace flashcaps::models {
namespace {

std::unique_ptr<Backbone> make_plain_cnn(nn::Parameters& parameters, const Task& task, const Settings& settings) {
  return make_cnn(parameters, task, settings, PoolPlace::kAfterActivation);
}

// A linear layer sees the backbone's map, averaged down to at most `kGrid` a side.
template <auto kMakeBackbone, int64_t kGrid>
std::unique_ptr<Model> build(const Task& task, const Settings& settings) {
  auto model = std::make_unique<Chain>(task);
  model->backbone = kMakeBackbone(model->parameters, task, settings);
  const auto [channels, size] = model->backbone->shape;
  model->head = make_linear_head(model->parameters, task, channels,
                                 {{std::min(size.height, kGrid), std::min(size.width, kGrid)}});
  return model;
}

}  // namespace

Family extractor_family() {
  return {.name = "extractor",
          .settings = extractor_settings(3),
          .smallest_side = 8,
          .default_side = 32,
          .size_settings = "width",
          .build = build<make_extractor, 1>};
}

Family cnn_family() {
  return {.name = "cnn",
          .settings = cnn_settings(32),
          .smallest_side = 8,
          .default_side = 32,
          .size_settings = "width",
          .build = build<make_plain_cnn, 4>};
}

Family resnet18_family() {
  return {.name = "resnet18",
          .settings = resnet_settings(),
          .smallest_side = 8,
          .default_side = 32,
          .size_settings = "model=cnn",
          .build = build<make_resnet18, 1>};
}

}  // namespace flashcaps::models
