#pragma once

#include "io/safetensors.h"
#include "models/model.h"

namespace flashcaps::store {

// What held-out images have shown about how far a model can be believed. Its functions can be traced.
struct Calibration {
  double output_weight = 1;  // The inverse of a temperature.
  // A capsule's length cannot fall below zero, and training pins all the losers' near it. So lengths rank an image's
  // other classes poorly, and a linear discriminant of its summary makes up for that.
  at::Tensor discriminant;  // [classes,dims + 1], with the biases last; undefined if the model has logits of its own
  at::Tensor class_means;   // [classes,dims]: unit vectors, of Model::summary() over training images.
  double farthest = 2;      // An image whose distance() is greater is unknown.
  // So is one that is blanker or noisier than these. A model that has learnt from few images cannot tell by its
  // features.
  double least_contrast = 0;
  double most_roughness = 1e9;
  at::Tensor platt;  // For several labels, in place of the first two: each one's slope and bias, [2,classes].
  // [classes]: the probability from which an image has a label. Of two exclusive classes one may have a threshold, and
  // the other then has kNoThreshold; otherwise this is undefined.
  at::Tensor thresholds;
  static constexpr float kNoThreshold = 2;  // No probability reaches it.

  // The model's own logits, or else the roots of its scores. -> [B,classes]
  static at::Tensor logits_of(const models::Output& output);
  // Each image's standard deviation; and the share of its variance that differs from one pixel to the next, which is
  // near 1 for noise. images [B,channels,height,width] -> two of [B]
  static std::pair<at::Tensor, at::Tensor> contrast_and_roughness(const at::Tensor& images);

  // Below, `directions` [B,dims] are the summaries as unit vectors.
  // One less the cosine to the nearest class's mean. -> [B]
  at::Tensor distance(const at::Tensor& directions) const;
  // -> bool [B]
  at::Tensor is_unknown(const at::Tensor& directions, const at::Tensor& images) const;
  // The discriminant's logits, or zeros. -> [B,classes]
  at::Tensor discriminant_logits(const at::Tensor& directions) const;
  // Their softmax are the probabilities, of which the greatest is that of the best score. All are [B,classes].
  at::Tensor logits(const at::Tensor& own_logits, const at::Tensor& discriminant_logits) const;

  // Their sigmoids are the probabilities of several labels.
  at::Tensor label_logits(const at::Tensor& own_logits) const { return own_logits.mul(platt[0]).add(platt[1]); }

  // Throws unless it suits such a model.
  void require_fit(int64_t classes, bool several_labels) const;
  // Removes its tensors from a model file's. Nothing if the file has none.
  static std::optional<Calibration> take_from(io::TensorFile& file, at::Device device);
  void add_to(io::TensorFile& file) const;
};

}  // namespace flashcaps::store
