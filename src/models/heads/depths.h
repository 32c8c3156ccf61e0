// The head for pretrained backbones. Each class routes over the patches, and a linear term sees the whole image. Both
// take every depth that the backbone gives.
#pragma once

#include "models/heads/head.h"
#include "nn/patch_pooling.h"

namespace flashcaps::models {

// Gives each channel a mean of zero, and a spread of one or of its `emphasis`. Until it is fitted, it changes nothing.
struct Standardiser {
  Standardiser(nn::Parameters& parameters, const std::string& name, int64_t channels);
  void fit(const at::Tensor& means, const at::Tensor& variances, const at::Tensor& emphasis) const;
  at::Tensor operator()(const at::Tensor& x) const { return x.sub(mean.value).mul(scale.value); }

  const nn::Parameter& mean;
  const nn::Parameter& scale;
};

// The routed term. Cross-validation declares another, with a set of classes for each fold.
struct PatchVotes {
  PatchVotes(nn::Parameters& parameters, int64_t channels, int64_t classes);
  // patches [B,N,channels], not yet standardised -> logits [B,classes]
  at::Tensor operator()(const at::Tensor& patches, const Standardiser& standardiser) const;

  const nn::Parameter& weight;
  const nn::Parameter& bias;
};

class DepthsHead : public LogitHead {
 public:
  explicit DepthsHead(const Blueprint& blueprint);

  Output operator()(const at::Tensor& given, nn::Mode mode) const override;

  // Of the backbone's usual map. -> [B,N,local channels]
  at::Tensor patches_of(const at::Tensor& features) const;
  // Each local channel's mean and spread over the patches, and then the global channels. -> [B,dims]
  at::Tensor whole_of(const at::Tensor& features) const;
  // What each of those weighs. Later depths weigh more. -> [dims]
  at::Tensor emphasis() const;

  const Backbone& backbone;
  const int64_t channels;  // The local ones.
  const Standardiser patches;
  const Standardiser whole;
  const nn::Parameter& linear_weight;
  const nn::Parameter& linear_bias;
  const PatchVotes votes;
  const nn::Parameter& routed_share;  // Multiplies the routed term.

 protected:
  // Of a map that may be of patches, as with Mode::kInspect.
  nn::PatchSquares squares_of(const at::Tensor& shown) const;
  // `shown` is a map of patches, and the head routes over their `squares`.
  at::Tensor pooled(const at::Tensor& shown, const nn::PatchSquares& squares) const;
  at::Tensor parts_of(const at::Tensor& shown, const nn::PatchSquares& squares) const;  // -> [B,classes,H,W]
};

}  // namespace flashcaps::models
