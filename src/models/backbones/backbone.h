// The part of a network that turns images into a feature map.
#pragma once

#include <memory>

#include "base/errors.h"
#include "base/random.h"
#include "config/table.h"
#include "nn/layers.h"

namespace flashcaps::models {

using config::Key;
using config::ModelOptions;
using FeatureFunction = std::function<at::Tensor(const at::Tensor& images)>;

// Of the images.
struct DataShape {
  int64_t channels;
  ImageSize size;
};

// What each parent of a routed layer of matrix capsules gathers from its children's activations.
struct LayerMass {
  std::string layer;
  at::Tensor mass;  // [windows,parents]
};

struct MapShape {
  int64_t channels;
  ImageSize size;

  int64_t count() const { return channels * size.height * size.width; }
  ImageSize at_most(int64_t side) const { return {std::min(size.height, side), std::min(size.width, side)}; }
};

class Backbone {
 public:
  virtual ~Backbone() = default;

  // Normalised images [B,channels,height,width] -> [B, ...shape]
  virtual at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const = 0;
  // As Model::features_in_bf16(), on normalised images.
  virtual FeatureFunction in_bf16() const { return nullptr; }
  virtual std::vector<LayerMass> mass(const at::Tensor& /*images*/) const { return {}; }
  // If it `is_drawn_from_data`: its parameters, from some normalised training images.
  virtual nn::NamedTensors draw_from(const at::Tensor& /*images*/, const Random& /*random*/) const { return {}; }

  std::string group;  // Of its parameters.
  MapShape shape;
  int64_t global_channels = 0;  // Of those, the last ones that describe the whole image, and are equal everywhere.
  int64_t depths = 1;  // The local channels come from so many depths in turn, the last one last. So do the global ones.
  // With Mode::kInspect it may give its patches, of which a position of its usual map pools so many a side.
  int64_t patches_per_position = 1;
  ImageSize patch_grid{};
  std::vector<std::string> blocks;  // How the names of each block's parameters start, if it can be unfrozen by blocks.
  bool is_light = false;            // Its weights are so few that each thread had better predict whole images alone.
  bool is_drawn_from_data = false;  // And never learns, so it is frozen without any weights.
  double floats_per_image = 0;      // Of its layers' outputs.
};

using BackboneMaker = std::unique_ptr<Backbone>(nn::Parameters& parameters, const DataShape& data_shape,
                                                const ModelOptions& options);

// What `backbone=` can name. Each file of this folder gives one, and table.inc lists them.
struct BackboneKind {
  std::string name;
  config::Keys keys;  // The options that it reads.
  BackboneMaker* make;

  // For weights that others have published. Sets the options, if their config.json describes this backbone.
  bool (*recognise)(const Json& config, ModelOptions& options) = nullptr;
  // Rewrite the name of one of their tensors, in turn, as ours. One that then lacks the backbone's group is not used.
  std::vector<std::pair<const char*, const char*>> renames;
};

// The row of a table of sizes that the options name, by default the first.
template <class Table>
const auto& variant_in(const Table& table, const ModelOptions& options) {
  return options.variant.empty() ? table.front() : find_named("variant", options.variant, table);
}

// The `recognise` of a backbone with such a table.
template <const auto& kTable>
bool recognise_timm(const Json& config, ModelOptions& options) {
  options.variant = config.value("architecture", "");
  return std::ranges::any_of(kTable, [&](const auto& row) { return row.name == options.variant; });
}

// The `make` of a backbone whose constructor takes those arguments.
template <class Kind>
std::unique_ptr<Backbone> construct(nn::Parameters& parameters, const DataShape& data_shape,
                                    const ModelOptions& options) {
  return std::make_unique<Kind>(parameters, data_shape, options);
}

#define BACKBONE(name) BackboneKind name##_backbone();
#include "models/backbones/table.inc"
#undef BACKBONE

inline const std::vector<BackboneKind>& backbones() {
  static const std::vector<BackboneKind> all{
#define BACKBONE(name) name##_backbone(),
#include "models/backbones/table.inc"
#undef BACKBONE
  };
  return all;
}

inline std::unique_ptr<Backbone> make_backbone(nn::Parameters& parameters, const DataShape& data_shape,
                                               const ModelOptions& options) {
  return find_named("backbone", options.backbone, backbones()).make(parameters, data_shape, options);
}

// These belong to presets of their own.
BackboneMaker make_capsnet_stem, make_matrix_backbone, make_infomax_encoder, make_filter_bank;
inline constexpr const char* kPresetOfSignals = "signal-capsnet";

inline ops::Activation activation_of(const ModelOptions& options) {
  return options.activation == config::Activation::kElu ? ops::Activation::kElu : ops::Activation::kRelu;
}

}  // namespace flashcaps::models
