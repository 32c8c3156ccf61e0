// An autoencoder that also maximises mutual information, and so needs few labels or none.
#include "models/heads/head.h"
#include "nn/information.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/support.h"
#include "tasks/losses.h"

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

class InfomaxHead final : public Head {
 public:
  explicit InfomaxHead(const Blueprint& blueprint)
      : Head(blueprint),
        options_(blueprint.options),
        local_{blueprint.backbone.shape.channels, blueprint.backbone.shape.at_most(kGrid)},
        local_norm_(blueprint.parameters, "local.norm", local_.channels),
        global_(blueprint.parameters, local_.count(), options_.code_dims),
        global_discriminator_(blueprint.parameters, "global_discriminator", local_.count(), options_.code_dims),
        local_discriminator_(blueprint.parameters, "local_discriminator", local_.channels, options_.code_dims),
        routing_(nn::make_routing(blueprint.parameters, "routing",
                                  blueprint.routing((local_.count() + options_.code_dims) / kChildDims, kChildDims))) {
    add_decoder(blueprint, options_.class_dims);
    if (reconstruction) reconstruction->learns_from_winners = true;
    has_global_code = true;
    has_unchanging_step = false;
    floats_per_image = blueprint.backbone.floats_per_image + 14 * static_cast<double>(local_.count());
  }

  Output operator()(const at::Tensor& features, nn::Mode mode) const override { return run(features, mode, {}); }
  Output in_training(const at::Tensor& features, std::span<const Random> draws) const override {
    return run(features, nn::Mode::kTrain, draws);
  }

  std::vector<LossTerm> losses(const Output& output, const at::Tensor& labels, double /*progress*/) const override {
    const nn::NamedTensors& kept = output.for_losses;
    // A term that weighs nothing is not computed, but keeps its column.
    const auto term = [&](const std::string& name, double weight, const auto& value) -> LossTerm {
      return {name, weight > 0 ? weight * value() : at::zeros({}, output.scores.options())};
    };
    const auto information = [&](const nn::Discriminator& discriminator, const at::Tensor& views) {
      return nn::information_loss(
          discriminator(views, kept.at("sample")),
          kept.contains("identities") ? kept.at("identities") : at::arange(labels.size(0), labels.options()));
    };
    const at::Tensor& local = kept.at("local");
    return {term("global", options_.global_weight,
                 [&] { return information(global_discriminator_, local.flatten(1).unsqueeze(1)); }),
            term("local", options_.local_weight, [&] { return information(local_discriminator_, local); }),
            term("prior", options_.prior_weight, [&] { return nn::prior_loss(output.code, kept.at("log_variance")); }),
            term("margin", options_.margin_weight, [&] { return tasks::margin_loss(output.scores, labels); })};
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
        for (int64_t dim = 0; dim < options_.code_dims; ++dim) noise.push_back(static_cast<float>(draw[dim].normal()));
      }
      output.for_losses["identities"] = ops::upload(at::tensor(identities), mean.device());
      output.for_losses["sample"] =
          mean + (log_variance / 2).exp() * ops::upload(at::tensor(noise), mean.device()).view_as(mean);
    }
    const at::Tensor values = at::cat({nn::widened(local.flatten(1)), output.for_losses["sample"]}, 1);
    const at::Tensor children = ops::squash(values.unflatten(1, {-1, kChildDims}));
    output.capsules = (*routing_)(children, mode);
    output.scores = at::linalg_vector_norm(output.capsules, 2, -1);
    if (mode == nn::Mode::kInspect)
      routing_->show(output.intermediates, children, local_.count() / kChildDims, local_.size);
    return output;
  }

  ModelOptions options_;
  MapShape local_;
  nn::BatchNorm local_norm_;  // Uncentred, the children would all point one way, and so would their votes.
  GlobalEncoder global_;
  nn::Discriminator global_discriminator_;
  nn::Discriminator local_discriminator_;
  std::unique_ptr<nn::Routing> routing_;
};

}  // namespace

std::unique_ptr<Head> infomax_head(const Blueprint& blueprint) {
  if (blueprint.options.width % 2 != 0 || blueprint.options.code_dims % kChildDims != 0)
    throw UsageError("capsules have {0} values, so width must be even and code_dims a multiple of {0}", kChildDims);
  return std::make_unique<InfomaxHead>(blueprint);
}

}  // namespace flashcaps::models
