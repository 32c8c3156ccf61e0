#pragma once

#include "io/safetensors.h"
#include "models/model.h"

namespace flashcaps::store {

// What held-out images have shown about how far a model can be believed. Its functions can be traced.
struct Calibration {
  double output_weight = 1;  // The inverse of a temperature.
  // A capsule's length cannot fall below zero, and training pins all the losers' near it. So lengths rank an image's
  // other classes poorly, and its likeness to their means makes up for that.
  double likeness_weight = 0;
  at::Tensor class_means;  // [classes,dims]: unit vectors, of Model::summary() over training images.
  double farthest = 2;     // An image whose distance() is greater is unknown.

  // The model's own logits, or else the roots of its scores. -> [B,classes]
  static at::Tensor logits_of(const models::Output& output);
  // The cosine to each class's mean. summaries [B,dims] -> [B,classes]
  at::Tensor likeness(const at::Tensor& summaries) const;
  static at::Tensor distance(const at::Tensor& likeness) { return likeness.amax(1).neg().add(1); }
  // Their softmax are the probabilities, of which the greatest is that of the best score. Both are [B,classes].
  at::Tensor logits(const at::Tensor& own_logits, const at::Tensor& likeness) const;

  // Removes its tensor from a model file's. Nothing if the file has none.
  static std::optional<Calibration> take_from(io::TensorFile& file, at::Device device);
  void add_to(io::TensorFile& file) const;
};

}  // namespace flashcaps::store
