// Routing from every position of a map straight to the class capsules, through one matrix for each class.
#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "models/heads.h"
#include "ops/support.h"

namespace flashcaps::models {
namespace {

// These were chosen on held-out photographs of five data sets.
constexpr double kAgreementScale = 8;
constexpr double kLogitsPerLength = 4;
constexpr double kTokenLrScale = 2.5;
constexpr double kTokenLength = 0.5;  // Beside 1 for the whole image.
// A capsule starts this long. Evidence against its class can then shorten it, and not only turn it.
constexpr double kPriorLength = 2;
constexpr double kEvenLength = 2.3;  // Where one of several labels is as likely as not.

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

class TokenHead final : public Head {
 public:
  TokenHead(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options,
            const Backbone& backbone)
      : iterations_(options.iterations),
        channels_(backbone.shape.channels - backbone.global_channels),
        has_class_token_(backbone.global_channels > 0),
        centre_tokens_(parameters, "tokens.local", channels_),
        centre_whole_(parameters, "tokens.whole", has_class_token_ ? backbone.global_channels : channels_),
        token_weight_(parameters.declare(matrices("routing.weight", data_shape, options, channels_))),
        whole_weight_(parameters.declare(matrices("routing.whole_weight", data_shape, options,
                                                  has_class_token_ ? backbone.global_channels : channels_))),
        prior_(parameters.declare({.name = "routing.prior",
                                   .shape = {data_shape.classes, options.class_dims},
                                   .lr_scale = lr_scale(options),
                                   .initial_mean = kPriorLength / std::sqrt(options.class_dims),
                                   .per_class = true})) {
    score_kind = data_shape.several_labels ? "sigmoid" : "softmax";
    has_global_code = true;
    floats_per_image = 4 * static_cast<double>(backbone.shape.count() + iterations_ * data_shape.classes * channels_);
  }

  // As children share a matrix, no vote is formed: the matrix meets their weighted mean, and its transpose the parent.
  Output operator()(const at::Tensor& features, nn::Mode mode) const override {
    const ops::NoAutocast in_fp32;
    const at::Tensor all = nn::widened(features).flatten(2).transpose(1, 2);
    const at::Tensor tokens = kTokenLength * centre_tokens_(all.slice(2, 0, channels_), mode);  // [B,N,C]
    const at::Tensor whole =
        centre_whole_(all.slice(2, has_class_token_ ? channels_ : 0).mean(1, true), mode).squeeze(1);
    const at::Tensor first = at::einsum("kdc,bc->bkd", {whole_weight_.value, whole}) + prior_.value;
    at::Tensor capsules = first;
    at::Tensor couplings;  // [B,K,N]
    for (int64_t iteration = 0; iteration < iterations_; ++iteration) {
      const at::Tensor queries = at::einsum("bkd,kdc->bkc", {nn::unit_vectors(capsules), token_weight_.value});
      // A further parent, whose logit is zero, takes the background.
      couplings = at::constant_pad_nd(kAgreementScale * at::matmul(queries, tokens.transpose(1, 2)), {0, 0, 0, 1})
                      .softmax(1)
                      .slice(1, 0, -1);
      const at::Tensor gathered = at::matmul(couplings, tokens) / (couplings.sum(2, true) + 1);
      capsules = first + at::einsum("bkc,kdc->bkd", {gathered, token_weight_.value});
    }
    const at::Tensor lengths = at::linalg_vector_norm(capsules, 2, -1);
    const at::Tensor logits = kLogitsPerLength * (score_kind == "sigmoid" ? lengths - kEvenLength : lengths);
    Output output{.scores = scores_of(logits), .capsules = capsules, .logits = logits, .code = whole};
    if (mode == nn::Mode::kInspect)
      output.intermediates["evidence"] = couplings.unflatten(2, features.sizes().slice(2));
    return output;
  }

  std::vector<LossTerm> losses(const Output& output, const at::Tensor& /*images*/,
                               const at::Tensor& labels) const override {
    return {{"cross_entropy", nn::cross_entropy(output.logits, labels, 0)}};
  }

 private:
  // Adam moves every dimension alike, so a capsule's length changes with the root of their number.
  static double lr_scale(const ModelOptions& options) {
    return kTokenLrScale * std::sqrt(8 / static_cast<double>(options.class_dims));
  }

  static nn::Parameter matrices(std::string name, const DataShape& data_shape, const ModelOptions& options,
                                int64_t channels) {
    return {.name = std::move(name),
            .shape = {data_shape.classes, options.class_dims, channels},
            .initial_std = 0.01,
            .lr_scale = lr_scale(options),
            .per_class = true};
  }

  int64_t iterations_;
  int64_t channels_;
  bool has_class_token_;
  Centring centre_tokens_;
  Centring centre_whole_;
  const nn::Parameter& token_weight_;
  const nn::Parameter& whole_weight_;
  const nn::Parameter& prior_;
};

}  // namespace

std::unique_ptr<Head> make_token_head(nn::Parameters& parameters, const DataShape& data_shape,
                                      const ModelOptions& options, const Backbone& backbone) {
  return std::make_unique<TokenHead>(parameters, data_shape, options, backbone);
}

}  // namespace flashcaps::models
