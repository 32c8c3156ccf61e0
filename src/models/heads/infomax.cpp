// An autoencoder that also maximises mutual information, and so needs few labels or none.
#include "models/backbones/conv_stack.h"
#include "models/heads/head.h"
#include "nn/information.h"
#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/support.h"
#include "tasks/losses.h"

namespace flashcaps::models {
namespace {

constexpr int64_t kGrid = 4;
constexpr int64_t kChildDims = 8;
// Noise as large as the untrained code would leave the information terms nothing to start from.
constexpr double kFirstLogVariance = -3;

// A term that weighs nothing is not computed, but keeps its column.
template <class Value>
LossTerm weighted(const std::string& name, double weight, const Output& output, const Value& value) {
  return {name, weight > 0 ? weight * value() : at::zeros({}, output.scores.options())};
}

// What the two forms share: the local map and a sample of the global code are routed to the classes.
class InfomaxHead : public Head {
 public:
  Output operator()(const at::Tensor& features, nn::Mode mode) const override { return run(features, mode, {}); }
  Output in_training(const at::Tensor& features, std::span<const Random> draws) const override {
    return run(features, nn::Mode::kTrain, draws);
  }

  std::vector<LossTerm> losses(const Output& output, const at::Tensor& labels, double /*progress*/) const override {
    return {
        weighted("prior", options_.prior_weight, output,
                 [&] { return nn::prior_loss(output.code, output.for_losses.at("log_variance")); }),
        weighted("margin", options_.margin_weight, output, [&] { return tasks::margin_loss(output.scores, labels); })};
  }

 protected:
  explicit InfomaxHead(const Blueprint& blueprint)
      : Head(blueprint),
        options_(blueprint.options),
        local_{blueprint.backbone.shape.channels, blueprint.backbone.shape.at_most(kGrid)},
        local_norm_(blueprint.parameters, "local.norm", local_.channels),
        routing_(nn::make_routing(blueprint.parameters, "routing",
                                  blueprint.routing((local_.count() + options_.code_dims) / kChildDims, kChildDims))) {
    add_decoder(blueprint, options_.class_dims);
    if (reconstruction) reconstruction->learns_from_winners = true;
    has_global_code = true;
    has_unchanging_step = false;
    floats_per_image = blueprint.backbone.floats_per_image + 14 * static_cast<double>(local_.count());
  }

  // -> [B,positions,C]
  at::Tensor local_map(const at::Tensor& features, nn::Mode mode) const {
    return local_norm_(Pooling{local_.size}(features), mode).permute({0, 2, 3, 1}).flatten(1, 2);
  }
  // The local map -> the mean of the global code, and the log of its variance relative to the first. Each is [B,dims].
  virtual std::pair<at::Tensor, at::Tensor> encode(const at::Tensor& local, nn::Mode mode) const = 0;

  // [B]: equal for an image that is in the batch twice.
  static at::Tensor identities_in(const Output& output) {
    if (output.draws.empty()) return at::arange(output.code.size(0), output.code.options().dtype(at::kLong));
    std::vector<int64_t> identities;
    identities.reserve(output.draws.size());
    for (const Random& draw : output.draws) identities.push_back(static_cast<int64_t>(draw.bits()));
    return ops::upload(at::tensor(identities), output.code.device());
  }

  ModelOptions options_;
  MapShape local_;

 private:
  // The global code is sampled if there are `draws`, and its mean otherwise.
  Output run(const at::Tensor& features, nn::Mode mode, std::span<const Random> draws) const {
    const at::Tensor local = local_map(features, mode);
    const auto [mean, log_growth] = encode(local, mode);
    const at::Tensor log_variance = log_growth + kFirstLogVariance;
    at::Tensor sample = mean;
    if (!draws.empty()) {
      std::vector<float> noise;
      for (const Random& draw : draws) {
        for (int64_t dim = 0; dim < options_.code_dims; ++dim) noise.push_back(static_cast<float>(draw[dim].normal()));
      }
      sample = mean + (log_variance / 2).exp() * ops::upload(at::tensor(noise), mean.device()).view_as(mean);
    }
    Output output{.code = mean,
                  .for_losses = {{"local", local}, {"log_variance", log_variance}, {"sample", sample}},
                  .mode = mode,
                  .draws = {draws.begin(), draws.end()}};
    const at::Tensor values = at::cat({nn::widened(local.flatten(1)), sample}, 1);
    const at::Tensor children = ops::squash(values.unflatten(1, {-1, kChildDims}));
    output.capsules = (*routing_)(children, mode);
    output.scores = at::linalg_vector_norm(output.capsules, 2, -1);
    if (mode == nn::Mode::kInspect)
      routing_->show(output.intermediates, children, local_.count() / kChildDims, local_.size);
    return output;
  }

  nn::BatchNorm local_norm_;  // Uncentred, the children would all point one way, and so would their votes.
  std::unique_ptr<nn::Routing> routing_;
};

// Bao et al.'s: discriminators tell an image's own map and code from those of two images.
class PaperInfomaxHead final : public InfomaxHead {
 public:
  explicit PaperInfomaxHead(const Blueprint& of)
      : InfomaxHead(of),
        hidden_(of.parameters, "global.hidden", local_.count(), kHidden, nn::hidden_linear(local_.count())),
        norm_(of.parameters, "global.norm", kHidden),
        mean_(of.parameters, "global.mean", kHidden, options_.code_dims, nn::hidden_linear(kHidden)),
        log_variance_(of.parameters, "global.log_variance", kHidden, options_.code_dims, {.gain = 0.1}),
        global_discriminator_(of.parameters, "global_discriminator", local_.count(), options_.code_dims),
        local_discriminator_(of.parameters, "local_discriminator", local_.channels, options_.code_dims) {}

  std::vector<LossTerm> losses(const Output& output, const at::Tensor& labels, double progress) const override {
    const auto information = [&](const nn::Discriminator& discriminator, const at::Tensor& views) {
      return nn::information_loss(discriminator(views, output.for_losses.at("sample")), identities_in(output));
    };
    const at::Tensor& local = output.for_losses.at("local");
    std::vector<LossTerm> terms{
        weighted("global", options_.global_weight, output,
                 [&] { return information(global_discriminator_, local.flatten(1).unsqueeze(1)); }),
        weighted("local", options_.local_weight, output, [&] { return information(local_discriminator_, local); })};
    std::ranges::copy(InfomaxHead::losses(output, labels, progress), std::back_inserter(terms));
    return terms;
  }

 private:
  static constexpr int64_t kHidden = 512;

  std::pair<at::Tensor, at::Tensor> encode(const at::Tensor& local, nn::Mode mode) const override {
    const at::Tensor hidden = norm_(hidden_(local.flatten(1)), mode).relu();
    return {nn::widened(mean_(hidden)), nn::widened(log_variance_(hidden))};
  }

  nn::Linear hidden_;
  nn::BatchNorm norm_;
  nn::Linear mean_;
  nn::Linear log_variance_;
  nn::Discriminator global_discriminator_;
  nn::Discriminator local_discriminator_;
};

// Ours: the codes of an image and of its distorted view must pick each other out in the batch. The same term for each
// position of the map would make the code keep textures, which costs its probe four points. The view also
// has the image's label, which keeps a few labelled images from being learnt by heart.
class ContrastiveHead final : public InfomaxHead {
 public:
  explicit ContrastiveHead(const Blueprint& of)
      : InfomaxHead(of),
        places_(of.parameters, "global.places", local_.channels, options_.code_dims,
                nn::hidden_linear(local_.channels)),
        norm_(of.parameters, "global.places.norm", options_.code_dims),
        log_variance_(of.parameters, "global.log_variance", options_.code_dims, options_.code_dims, {.gain = 0.1}),
        projector_(of.parameters, "projector", options_.code_dims) {
    compares_views = true;
  }

  std::vector<LossTerm> losses_between_views(const Output& output, const at::Tensor& features,
                                             const at::Tensor& targets) const override {
    const Output view = (*this)(features, output.mode);
    const auto agreement = [&] {
      return nn::contrastive_loss(projector_(output.code, output.mode), projector_(view.code, output.mode),
                                  identities_in(output));
    };
    return {weighted("view_margin", options_.margin_weight, output,
                     [&] { return tasks::margin_loss(view.scores, with_guesses(targets, output)); }),
            weighted("global", options_.global_weight, output, agreement)};
  }

 private:
  // In training, an image without a label takes the class whose capsule is clearly its longest, if one is.
  at::Tensor with_guesses(const at::Tensor& targets, const Output& output) const {
    constexpr double kLeastLead = 0.6;
    if (output.mode != nn::Mode::kTrain || !task.answers_with_classes() || !task.kind.classes_compete) return targets;
    const auto [lengths, classes] = output.scores.detach().topk(2, 1);
    const at::Tensor is_clear = lengths.select(1, 0) - lengths.select(1, 1) > kLeastLead;
    return at::where(is_clear & ~tasks::is_labelled(targets), classes.select(1, 0), targets);
  }

  // A mean over the positions, so that the code says what is in the image and not where.
  std::pair<at::Tensor, at::Tensor> encode(const at::Tensor& local, nn::Mode mode) const override {
    const at::Tensor places = norm_(places_(local.flatten(0, 1)), mode).relu();
    const at::Tensor mean = nn::widened(places).unflatten(0, {-1, local_.count() / local_.channels}).mean(1);
    return {mean, nn::widened(log_variance_(mean))};
  }

  nn::Linear places_;
  nn::BatchNorm norm_;
  nn::Linear log_variance_;
  nn::Projector projector_;
};

}  // namespace

std::unique_ptr<Backbone> make_infomax_encoder(nn::Parameters& parameters, const DataShape& data_shape,
                                               const ModelOptions& options) {
  return options.form == config::InfomaxForm::kPaper ? make_cnn<nn::Pool::kBeforeNorm>(parameters, data_shape, options)
                                                     : residual_backbone().make(parameters, data_shape, options);
}

std::unique_ptr<Head> infomax_head(const Blueprint& blueprint) {
  if (blueprint.options.width % 2 != 0 || blueprint.options.code_dims % kChildDims != 0)
    throw UsageError("capsules have {0} values, so width must be even and code_dims a multiple of {0}", kChildDims);
  if (blueprint.options.form == config::InfomaxForm::kPaper) return std::make_unique<PaperInfomaxHead>(blueprint);
  return std::make_unique<ContrastiveHead>(blueprint);
}

}  // namespace flashcaps::models
