#include "nn/information.h"

#include <ATen/ATen.h>

namespace flashcaps::nn {
namespace {

constexpr int64_t kHidden = 256;
constexpr int64_t kShared = 128;

}  // namespace

Discriminator::Discriminator(Parameters& parameters, const std::string& name, int64_t view_dims, int64_t code_dims)
    : view_hidden_(parameters, name + ".view.0", view_dims, kHidden, hidden_linear(view_dims)),
      view_last_(parameters, name + ".view.1", kHidden, kShared, hidden_linear(kHidden)),
      code_hidden_(parameters, name + ".code.0", code_dims, kHidden, hidden_linear(code_dims)),
      code_last_(parameters, name + ".code.1", kHidden, kShared, hidden_linear(kHidden)) {}

at::Tensor Discriminator::operator()(const at::Tensor& views, const at::Tensor& codes) const {
  const at::Tensor left = view_last_(at::elu(view_hidden_(views)));
  const at::Tensor right = code_last_(at::elu(code_hidden_(codes))) / std::sqrt(kShared);
  return widened(at::matmul(left, right.t()));
}

at::Tensor information_loss(const at::Tensor& logits, const at::Tensor& identities) {
  const at::Tensor mixed = identities.unsqueeze(1) != identities;  // [B,B]
  const at::Tensor negatives = mixed.sum();
  const at::Tensor of_true = at::softplus(-logits.diagonal(0, 0, 2)).mean();
  const at::Tensor of_mixed = (at::softplus(logits).mean(1) * mixed).sum() / negatives.clamp_min(1);
  return (of_true + of_mixed) * (negatives > 0);
}

Projector::Projector(Parameters& parameters, const std::string& name, int64_t inputs)
    : hidden_(parameters, name + ".0", inputs, kHidden, hidden_linear(inputs)),
      norm_(parameters, name + ".0.norm", kHidden),
      last_(parameters, name + ".1", kHidden, kShared, hidden_linear(kHidden)) {}

at::Tensor Projector::operator()(const at::Tensor& x, Mode mode) const {
  return unit_vectors(widened(last_(norm_(hidden_(x), mode).relu())));
}

at::Tensor contrastive_loss(const at::Tensor& first, const at::Tensor& second, const at::Tensor& identities) {
  constexpr double kTemperature = 0.2;
  const at::Tensor repeats = (identities.unsqueeze(1) == identities).fill_diagonal_(false);  // [B,B]
  const at::Tensor logits = (widened(at::matmul(first, second.t())) / kTemperature).masked_fill(repeats, -INFINITY);
  return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2;
}

at::Tensor prior_loss(const at::Tensor& mean, const at::Tensor& log_variance) {
  return 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).mean();
}

}  // namespace flashcaps::nn
