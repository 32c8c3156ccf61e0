// Routing from every position of a map straight to the class capsules, through one matrix for each class.
#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "models/heads/head.h"
#include "ops/support.h"

namespace flashcaps::models {
namespace {

// These were chosen on held-out photographs of five data sets.
constexpr double kLogitsPerLength = 4;
constexpr double kTokenLength = 0.5;  // Beside 1 for the whole image.
constexpr double kEvenLength = 2.3;   // Where one of several labels is as likely as not.

// Centres vectors on their mean in training, and scales them to a mean square length of one. Scaling each to a length
// of its own would raise a plain background to the strength of an object.
class Centring {
 public:
  Centring(nn::Parameters& parameters, const std::string& name, int64_t channels)
      : mean_(parameters.declare({.name = name + ".mean", .shape = {channels}, .lr_scale = 0, .is_statistic = true})),
        square_(parameters.declare({.name = name + ".square", .shape = {1}, .lr_scale = 0, .is_statistic = true})) {}

  // [B,positions,channels]
  at::Tensor operator()(const at::Tensor& x, nn::Mode mode) const {
    constexpr double kMomentumPerImage = 0.003;
    if (nn::moves(mean_, mode)) {
      const at::NoGradGuard no_grad;
      // The first batch replaces the zeros.
      const at::Tensor momentum =
          at::where(square_.value > 0, std::min(1.0, kMomentumPerImage * static_cast<double>(x.size(0))), 1.0);
      mean_.value.lerp_(x.flatten(0, 1).mean(0), momentum);
      square_.value.lerp_((x - mean_.value).square().sum(2).mean(), momentum);
    }
    return (x - mean_.value) / (square_.value + 1e-6).sqrt();
  }

 private:
  const nn::Parameter& mean_;
  const nn::Parameter& square_;
};

class TokenHead final : public LogitHead {
 public:
  explicit TokenHead(const Blueprint& blueprint)
      : LogitHead(blueprint),
        channels_(blueprint.backbone.shape.channels - blueprint.backbone.global_channels),
        has_class_token_(blueprint.backbone.global_channels > 0),
        centre_tokens_(blueprint.parameters, "tokens.local", channels_),
        centre_whole_(blueprint.parameters, "tokens.whole", channels_) {
    nn::RoutingOptions routing =
        blueprint.routing(1 + blueprint.backbone.shape.count() / blueprint.backbone.shape.channels, channels_);
    routing.rule = nn::kBackgroundRule;
    routing_ = nn::make_routing(blueprint.parameters, "routing", routing);
    has_global_code = true;
    learns_from_half = true;  // Its stored models must go on predicting from whole floats.
    floats_per_image =
        4 * static_cast<double>(blueprint.backbone.shape.count() + routing.iterations * routing.parents * channels_);
  }

  Output operator()(const at::Tensor& features, nn::Mode mode) const override {
    const ops::NoAutocast in_fp32;
    const at::Tensor all = nn::widened(features).flatten(2).transpose(1, 2);
    const at::Tensor tokens = kTokenLength * centre_tokens_(all.slice(2, 0, channels_), mode);  // [B,N,C]
    const at::Tensor whole = centre_whole_(all.slice(2, has_class_token_ ? channels_ : 0).mean(1, true), mode);
    // In the map's own layout, which spares a transposition.
    const at::Tensor children =
        tokens.sym_stride(2) == 1 ? at::cat({whole, tokens}, 1) : at::cat({whole.mT(), tokens.mT()}, 2).mT();
    const at::Tensor capsules = (*routing_)(children, mode);
    const at::Tensor lengths = at::linalg_vector_norm(capsules, 2, -1);
    const at::Tensor logits = kLogitsPerLength * (task.kind.classes_compete ? lengths : lengths - kEvenLength);
    Output output{.scores = task.scores_of(logits), .capsules = capsules, .logits = logits, .code = whole.squeeze(1)};
    if (mode == nn::Mode::kInspect)
      output.intermediates["evidence"] = routing_->couplings(children).unflatten(2, features.sizes().slice(2));
    return output;
  }

 private:
  int64_t channels_;
  bool has_class_token_;
  Centring centre_tokens_;
  Centring centre_whole_;
  std::unique_ptr<nn::Routing> routing_;
};

}  // namespace

std::unique_ptr<Head> tokens_head(const Blueprint& blueprint) { return std::make_unique<TokenHead>(blueprint); }

}  // namespace flashcaps::models
