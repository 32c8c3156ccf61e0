// Mutual information, estimated by a discriminator that tells an image's own pairs from mixed ones.
#pragma once

#include "nn/layers.h"

namespace flashcaps::nn {

// Scores a pair by the dot product of what two perceptrons make of its members. So one matrix product scores all the
// pairs of a batch, and no feature map is copied for a negative.
class Discriminator {
 public:
  Discriminator(Parameters& parameters, const std::string& name, int64_t view_dims, int64_t code_dims);

  // views [B,positions,view_dims], codes [B,code_dims] -> fp32 logits [B,positions,B] that the pair is of one image.
  at::Tensor operator()(const at::Tensor& views, const at::Tensor& codes) const;

 private:
  Linear view_hidden_;
  Linear view_last_;
  Linear code_hidden_;
  Linear code_last_;
};

// The binary cross-entropy of the true pairs plus that of the mixed ones: ln 4 less twice the Jensen-Shannon divergence
// between them, for the best discriminator. Rows of equal `identities` [B] are one image, and so not each other's
// negatives. Zero without any negative.
at::Tensor information_loss(const at::Tensor& logits, const at::Tensor& identities);

// A perceptron whose outputs have unit length. The views of an image are compared after it, so that what comes before
// it may keep what tells them apart.
class Projector {
 public:
  Projector(Parameters& parameters, const std::string& name, int64_t inputs);
  // [N,inputs] -> fp32 [N,dims]
  at::Tensor operator()(const at::Tensor& x, Mode mode) const;

 private:
  Linear hidden_;
  BatchNorm norm_;
  Linear last_;
};

// InfoNCE: the cross-entropy with which each row of one view picks its own image among those of the other. Both are
// unit vectors [B,dims]. Rows of equal `identities` [B] are one image, and so not each other's negatives.
at::Tensor contrastive_loss(const at::Tensor& first, const at::Tensor& second, const at::Tensor& identities);

// KL(N(mean, variance) ‖ N(0, 1)), averaged over images and dimensions.
at::Tensor prior_loss(const at::Tensor& mean, const at::Tensor& log_variance);

}  // namespace flashcaps::nn
