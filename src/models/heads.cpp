#include "models/heads.h"

#include <ATen/ATen.h>

#include "models/reconstruction.h"

namespace flashcaps::models {
namespace {

class CapsuleHead final : public Head {
 public:
  CapsuleHead(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options,
              const Pooling& pooling, const nn::ConvOptions& primary, const CapsuleTraining& training)
      : pooling_(pooling),
        smoothing_(training.smoothing),
        dims_(options.primary_dims),
        primary_(parameters, "primary", primary),
        children_(primary_.output_side(pooling.grid.height) * primary_.output_side(pooling.grid.width) *
                  options.primary_types),
        routing_(nn::make_routing(parameters, "routing", [&] {
          nn::RoutingOptions routing = routing_options(options, children_, dims_, data_shape.classes);
          routing.few_children = training.few_children;
          if (training.shares_matrices) routing.positions = children_ / options.primary_types;
          return routing;
        }())) {
    if (options.decoder) reconstruction_.emplace(parameters, data_shape, options, options.class_dims);
    score_kind = "length";
    floats_per_image = 8 * static_cast<double>(children_ * dims_);
  }

  Output operator()(const at::Tensor& features, nn::Mode mode) const override {
    const at::Tensor children = nn::primary_capsules(primary_(pooling_(features), mode), dims_);
    const at::Tensor capsules = (*routing_)(children, mode);
    Output output{at::linalg_vector_norm(capsules, 2, -1), capsules};
    if (mode == nn::Mode::kInspect) {
      routing_->show(output.intermediates, children, children_,
                     {primary_.output_side(pooling_.grid.height), primary_.output_side(pooling_.grid.width)});
      if (reconstruction_) reconstruction_->show(output);
    }
    return output;
  }

  std::vector<LossTerm> losses(const Output& output, const at::Tensor& images,
                               const at::Tensor& labels) const override {
    std::vector<LossTerm> terms{{"margin", nn::margin_loss(output.scores, labels)}};
    if (smoothing_) terms.push_back({"cross_entropy", nn::length_cross_entropy(output.scores, labels, *smoothing_)});
    if (reconstruction_) terms.push_back(reconstruction_->loss(output, images, labels));
    return terms;
  }
  const Reconstruction* reconstruction() const override { return reconstruction_ ? &*reconstruction_ : nullptr; }

 private:
  Pooling pooling_;
  std::optional<double> smoothing_;
  int64_t dims_;
  nn::Conv primary_;
  int64_t children_;
  std::unique_ptr<nn::Routing> routing_;
  std::optional<Reconstruction> reconstruction_;
};

class LinearHead final : public Head {
 public:
  LinearHead(nn::Parameters& parameters, const DataShape& data_shape, int64_t channels, const Pooling& pooling,
             double smoothing)
      : pooling_(pooling),
        smoothing_(smoothing),
        linear_(parameters, "linear", MapShape{channels, pooling.grid}.count(), data_shape.classes,
                {.lr_scale = 2, .per_class = true}) {
    score_kind = data_shape.several_labels ? "sigmoid" : "softmax";
  }

  Output operator()(const at::Tensor& features, nn::Mode /*mode*/) const override {
    const at::Tensor pooled = pooling_(features).flatten(1);
    const at::Tensor logits = nn::widened(linear_(pooled));
    return {.scores = scores_of(logits), .capsules = nn::widened(pooled).unsqueeze(1), .logits = logits};
  }

  std::vector<LossTerm> losses(const Output& output, const at::Tensor& /*images*/,
                               const at::Tensor& labels) const override {
    return {{"cross_entropy", nn::cross_entropy(output.logits, labels, smoothing_)}};
  }

 private:
  Pooling pooling_;
  double smoothing_;
  nn::Linear linear_;
};

}  // namespace

at::Tensor Pooling::operator()(const at::Tensor& features) const {
  if (features.sym_size(2) == grid.height && features.sym_size(3) == grid.width) return features;
  const auto average = [&](const at::Tensor& x) {
    return grid == ImageSize{1, 1} ? x.mean({2, 3}, true) : at::adaptive_avg_pool2d(x, {grid.height, grid.width});
  };
  return rms ? nn::root_mean_square(features, average) : average(features);
}

nn::RoutingOptions routing_options(const ModelOptions& options, int64_t children, int64_t dims, int64_t classes) {
  return {children, classes, dims, options.class_dims, options.iterations, options.routing};
}

config::Keys capsule_head_keys() {
  return {Key::primary_types, Key::primary_dims, Key::class_dims,           Key::iterations,
          Key::routing,       Key::decoder,      Key::reconstruction_weight};
}

std::unique_ptr<Head> make_capsule_head(nn::Parameters& parameters, const DataShape& data_shape,
                                        const ModelOptions& options, const Pooling& pooling, nn::ConvOptions primary,
                                        const CapsuleTraining& training) {
  primary.outputs = options.primary_types * options.primary_dims;
  return std::make_unique<CapsuleHead>(parameters, data_shape, options, pooling, primary, training);
}

std::unique_ptr<Head> make_position_head(nn::Parameters& parameters, const DataShape& data_shape,
                                         const ModelOptions& options, int64_t channels, const Pooling& pooling) {
  // Batch norm and Muon, as the pooled head has them, cost a point on affine digits here.
  return make_capsule_head(parameters, data_shape, options, pooling, {.inputs = channels, .kernel = 1, .gain = 0.7},
                           {.few_children = true, .shares_matrices = true, .smoothing = kLabelSmoothing});
}

std::unique_ptr<Head> make_linear_head(nn::Parameters& parameters, const DataShape& data_shape, int64_t channels,
                                       const Pooling& pooling, double smoothing) {
  return std::make_unique<LinearHead>(parameters, data_shape, channels, pooling, smoothing);
}

}  // namespace flashcaps::models
