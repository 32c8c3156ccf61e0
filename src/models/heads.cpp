#include "models/heads.h"

#include <ATen/ATen.h>

#include "models/reconstruction.h"
#include "nn/routing_rule.h"

namespace flashcaps::models {
namespace {

class CapsuleHead final : public Head {
 public:
  CapsuleHead(nn::Parameters& parameters, const Task& task, const Settings& settings, const Pooling& pooling,
              const nn::ConvOptions& primary, const CapsuleTraining& training)
      : pooling_(pooling),
        smoothing_(training.smoothing),
        dims_(settings.integer("primary_dims")),
        primary_(parameters, "primary", primary),
        children_(primary_.output_side(pooling.grid.height) * primary_.output_side(pooling.grid.width) *
                  settings.integer("primary_types")),
        routing_(parameters, "routing",
                 routing_options(settings, children_, dims_, task.classes, training.few_children)) {
    if (settings.on("decoder")) reconstruction_.emplace(parameters, task, settings, settings.integer("class_dims"));
    score_kind = "length";
    floats_per_image = 8 * static_cast<double>(children_ * dims_);
  }

  Output operator()(const at::Tensor& features, nn::Mode mode) const override {
    const at::Tensor children = nn::primary_capsules(primary_(pooling_(features), mode), dims_);
    const at::Tensor capsules = routing_(children);
    Output output{at::linalg_vector_norm(capsules, 2, -1), capsules};
    if (mode == nn::Mode::kInspect) {
      routing_.show(output.intermediates, children, children_,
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

 private:
  Pooling pooling_;
  std::optional<double> smoothing_;
  int64_t dims_;
  nn::Conv primary_;
  int64_t children_;
  nn::RoutedCapsules routing_;
  std::optional<Reconstruction> reconstruction_;
};

class LinearHead final : public Head {
 public:
  LinearHead(nn::Parameters& parameters, const Task& task, int64_t channels, const Pooling& pooling, double smoothing)
      : pooling_(pooling),
        smoothing_(smoothing),
        linear_(parameters, "linear", MapShape{channels, pooling.grid}.count(), task.classes,
                {.rate = 2, .per_class = true}) {
    score_kind = "softmax";
  }

  Output operator()(const at::Tensor& features, nn::Mode /*mode*/) const override {
    const at::Tensor pooled = pooling_(features).flatten(1);
    const at::Tensor logits = linear_(pooled).to(at::kFloat);
    return {.scores = logits.softmax(1), .capsules = pooled.to(at::kFloat).unsqueeze(1), .logits = logits};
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

Schema routing_settings() {
  return {Setting::integer("class_dims", 16, 1, 1024, "dimensions of a class capsule"),
          Setting::integer("iterations", 3, 1, 32, "routing iterations; 1 is uniform routing"),
          Setting::text("routing", nn::kDynamicRouting, "or the name of a rule that your Python program registers")};
}

nn::RoutingOptions routing_options(const Settings& settings, int64_t children, int64_t dims, int64_t classes,
                                   bool few_children) {
  return {children,
          classes,
          dims,
          settings.integer("class_dims"),
          settings.integer("iterations"),
          settings.text("routing"),
          few_children};
}

Schema capsule_head_settings(bool decoder) {
  return only_with("head", "capsules",
                   joined({{Setting::integer("primary_types", 32, 1, 1e5, "primary capsules at each position"),
                            Setting::integer("primary_dims", 8, 1, 1024, "dimensions of a primary capsule")},
                           routing_settings(),
                           Reconstruction::settings(decoder)}));
}

std::unique_ptr<Head> make_capsule_head(nn::Parameters& parameters, const Task& task, const Settings& settings,
                                        const Pooling& pooling, nn::ConvOptions primary,
                                        const CapsuleTraining& training) {
  primary.outputs = settings.integer("primary_types") * settings.integer("primary_dims");
  return std::make_unique<CapsuleHead>(parameters, task, settings, pooling, primary, training);
}

std::unique_ptr<Head> make_linear_head(nn::Parameters& parameters, const Task& task, int64_t channels,
                                       const Pooling& pooling, double smoothing) {
  return std::make_unique<LinearHead>(parameters, task, channels, pooling, smoothing);
}

}  // namespace flashcaps::models
