#include "models/chain.h"
#include "models/families.h"

namespace flashcaps::models {
namespace {

// A linear layer sees the backbone's map, averaged down to at most `kSide` a side.
template <int64_t kSide>
std::unique_ptr<Model> build_plain(const DataShape& data_shape, const ModelOptions& options) {
  auto model = std::make_unique<Chain>(data_shape);
  model->backbone = make_backbone(model->parameters, data_shape, options);
  const MapShape& map = model->backbone->shape;
  model->head = make_linear_head(model->parameters, data_shape, map.channels, {map.at_most(kSide)});
  return model;
}

}  // namespace

Family extractor_family() {
  return {{"extractor", extractor_backbone().keys, [](config::Options& options) { options.stages = 3; }},
          "width",
          build_plain<1>};
}

Family cnn_family() {
  const auto defaults = [](config::Options& options) {
    options.backbone = "cnn";
    options.width = 32;
    options.batch_norm = true;
  };
  return {{"cnn", cnn_backbone().keys, defaults}, "width", build_plain<4>};
}

Family resnet18_family() {
  return {{"resnet18", resnet18_backbone().keys, [](config::Options& options) { options.backbone = "resnet18"; }},
          "model=cnn",
          build_plain<1>};
}

Family inception_v3_family() {
  return {{"inception-v3", {}, [](config::Options& options) { options.backbone = "inception_v3"; }},
          "model=cnn",
          build_plain<1>};
}

}  // namespace flashcaps::models
