// The part of a network that turns images into a feature map.
#pragma once

#include "base/errors.h"
#include "models/model.h"

namespace flashcaps::models {

struct MapShape {
  int64_t channels;
  ImageSize size;

  int64_t count() const { return channels * size.height * size.width; }
};

class Backbone {
 public:
  virtual ~Backbone() = default;

  // Normalised images [B,channels,height,width] -> [B, ...shape]
  virtual at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const = 0;

  std::string group;  // Of its parameters.
  MapShape shape;
  double floats_per_image = 0;  // Of its layers' outputs.
};

// What `backbone=` can name. Each file of this folder gives one, and table.inc lists them.
struct BackboneKind {
  std::string name;
  config::Keys keys;  // The options that it reads.
  std::unique_ptr<Backbone> (*make)(nn::Parameters& parameters, const DataShape& data_shape,
                                    const ModelOptions& options);
};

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

inline ops::Activation activation_of(const ModelOptions& options) {
  return options.activation == config::Activation::kElu ? ops::Activation::kElu : ops::Activation::kRelu;
}

}  // namespace flashcaps::models
