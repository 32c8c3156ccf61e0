#include <ATen/ATen.h>

#include "base/errors.h"
#include "models/backbones/conv_stack.h"
#include "models/families.h"
#include "models/heads.h"
#include "models/reconstruction.h"
#include "nn/information.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/support.h"

namespace flashcaps::models {
namespace {

constexpr int64_t kGrid = 4;
constexpr int64_t kChildDims = 8;
constexpr int64_t kGlobalHidden = 512;
// Noise as large as the untrained code would leave the discriminators nothing to start from.
constexpr double kFirstLogVariance = -3;

// The local map [B,C,H,W] -> the mean and log-variance of the global code, each [B,dims].
class GlobalEncoder {
 public:
  GlobalEncoder(nn::Parameters& parameters, int64_t inputs, int64_t dims)
      : hidden_(parameters, "global.hidden", inputs, kGlobalHidden, nn::hidden_linear(inputs)),
        norm_(parameters, "global.norm", kGlobalHidden),
        mean_(parameters, "global.mean", kGlobalHidden, dims, nn::hidden_linear(kGlobalHidden)),
        log_variance_(parameters, "global.log_variance", kGlobalHidden, dims, {.gain = 0.1}) {}

  std::pair<at::Tensor, at::Tensor> operator()(const at::Tensor& local, nn::Mode mode) const {
    const at::Tensor hidden = norm_(hidden_(local.flatten(1)), mode).relu();
    return {nn::widened(mean_(hidden)), nn::widened(log_variance_(hidden)) + kFirstLogVariance};
  }

 private:
  nn::Linear hidden_;
  nn::BatchNorm norm_;
  nn::Linear mean_;
  nn::Linear log_variance_;
};

DataShape with_capsule_count(DataShape data_shape, const ModelOptions& options) {
  if (data_shape.classes == 0) data_shape.classes = options.capsules;
  return data_shape;
}

class InfomaxCapsnet final : public Model {
 public:
  InfomaxCapsnet(const DataShape& data_shape, const ModelOptions& options)
      : Model(data_shape),
        options_(options),
        encoder_(make_cnn(parameters, data_shape, options, nn::Pool::kBeforeNorm)),
        local_{encoder_->shape.channels,
               {std::min(encoder_->shape.size.height, kGrid), std::min(encoder_->shape.size.width, kGrid)}},
        local_norm_(parameters, "local.norm", local_.channels),
        code_dims_(options.code_dims),
        global_(parameters, local_.count(), code_dims_),
        global_discriminator_(parameters, "global_discriminator", local_.count(), code_dims_),
        local_discriminator_(parameters, "local_discriminator", local_.channels, code_dims_),
        routing_(nn::make_routing(
            parameters, "routing",
            routing_options(options, (local_.count() + code_dims_) / kChildDims, kChildDims, data_shape.classes))) {
    if (options.decoder) reconstruction_.emplace(parameters, data_shape, options, options.class_dims);
  }

  at::Tensor features(const at::Tensor& images, nn::Mode mode) const override {
    return (*encoder_)(normalise(images), mode);
  }
  Output from_features(const at::Tensor& features, nn::Mode mode) const override { return run(features, mode, {}); }
  Output in_training(const at::Tensor& features, std::span<const Random> draws) const override {
    return run(features, nn::Mode::kTrain, draws);
  }

  std::vector<LossTerm> losses(const Output& output, const at::Tensor& images, const at::Tensor& labels,
                               double /*progress*/) const override {
    const nn::NamedTensors& kept = output.for_losses;
    // A term that weighs nothing is not computed, but keeps its column.
    const auto term = [&](const std::string& name, double weight, const auto& value) -> LossTerm {
      return {name, weight > 0 ? weight * value() : at::zeros({}, images.options())};
    };
    const auto information = [&](const nn::Discriminator& discriminator, const at::Tensor& views) {
      return nn::information_loss(
          discriminator(views, kept.at("sample")),
          kept.contains("identities") ? kept.at("identities") : at::arange(labels.size(0), labels.options()));
    };
    const at::Tensor& local = kept.at("local");
    std::vector<LossTerm> terms{
        term("global", options_.global_weight,
             [&] { return information(global_discriminator_, local.flatten(1).unsqueeze(1)); }),
        term("local", options_.local_weight, [&] { return information(local_discriminator_, local); }),
        term("prior", options_.prior_weight, [&] { return nn::prior_loss(output.code, kept.at("log_variance")); }),
        term("margin", options_.margin_weight, [&] { return nn::margin_loss(output.scores, labels); })};
    // The mask keeps the predicted capsule, whatever the label.
    if (reconstruction_) terms.push_back(reconstruction_->loss(output, images, at::full_like(labels, -1)));
    return terms;
  }

  const Reconstruction* reconstruction() const override { return reconstruction_ ? &*reconstruction_ : nullptr; }
  std::string backbone_group() const override { return encoder_->group; }
  ImageSize feature_size() const override { return encoder_->shape.size; }
  bool has_global_code() const override { return true; }
  std::string score_kind() const override { return "length"; }
  double floats_per_image() const override {
    return 2 * encoder_->floats_per_image + 16 * static_cast<double>(local_.count());
  }

 private:
  // The global code is sampled if there are `draws`, and its mean otherwise.
  Output run(const at::Tensor& features, nn::Mode mode, std::span<const Random> draws) const {
    // [B,positions,C]
    const at::Tensor local = local_norm_(Pooling{local_.size}(features), mode).permute({0, 2, 3, 1}).flatten(1, 2);
    const auto [mean, log_variance] = global_(local, mode);
    Output output{.code = mean, .for_losses = {{"local", local}, {"log_variance", log_variance}, {"sample", mean}}};
    if (!draws.empty()) {
      std::vector<float> noise;
      std::vector<int64_t> identities;
      for (const Random& draw : draws) {
        identities.push_back(static_cast<int64_t>(draw.bits()));
        for (int64_t dim = 0; dim < code_dims_; ++dim) noise.push_back(static_cast<float>(draw[dim].normal()));
      }
      output.for_losses["identities"] = ops::upload(at::tensor(identities), mean.device());
      output.for_losses["sample"] =
          mean + (log_variance / 2).exp() * ops::upload(at::tensor(noise), mean.device()).view_as(mean);
    }
    const at::Tensor values = at::cat({nn::widened(local.flatten(1)), output.for_losses["sample"]}, 1);
    const at::Tensor children = ops::squash(values.unflatten(1, {-1, kChildDims}));
    output.capsules = (*routing_)(children, mode);
    output.scores = at::linalg_vector_norm(output.capsules, 2, -1);
    if (mode == nn::Mode::kInspect) {
      routing_->show(output.intermediates, children, local_.count() / kChildDims, local_.size);
      if (reconstruction_) reconstruction_->show(output);
    }
    return output;
  }

  ModelOptions options_;
  std::unique_ptr<Backbone> encoder_;
  MapShape local_;
  nn::BatchNorm local_norm_;  // Uncentred, the children would all point one way, and so would their votes.
  int64_t code_dims_;
  GlobalEncoder global_;
  nn::Discriminator global_discriminator_;
  nn::Discriminator local_discriminator_;
  std::unique_ptr<nn::Routing> routing_;
  std::optional<Reconstruction> reconstruction_;
};

std::unique_ptr<Model> build_infomax_capsnet(const DataShape& data_shape, const ModelOptions& options) {
  if (options.width % 2 != 0 || options.code_dims % kChildDims != 0)
    throw UsageError("capsules have {0} values, so width must be even and code_dims a multiple of {0}", kChildDims);
  return std::make_unique<InfomaxCapsnet>(with_capsule_count(data_shape, options), options);
}

}  // namespace

Family infomax_capsnet_family() {
  return {
      .schema = {"infomax-capsnet",
                 {Key::width, Key::batch_norm, Key::code_dims, Key::capsules, Key::class_dims, Key::iterations,
                  Key::routing, Key::global_weight, Key::local_weight, Key::prior_weight, Key::margin_weight,
                  Key::decoder, Key::reconstruction_weight},
                 [](config::Options& options) {
                   options.backbone = "cnn";
                   options.batch_norm = true;
                 }},
      .size_settings = "width, or decoder=off",
      .build = build_infomax_capsnet,
      .learns_without_labels = true,
  };
}

}  // namespace flashcaps::models
