#pragma once

#include "io/safetensors.h"

namespace flashcaps::tasks {

// What a model makes of some images.
struct Examples {
  at::Tensor logits;      // [N,classes]: its own, or else the roots of its scores
  at::Tensor directions;  // [N,dims]: as Model::direction() gives them
  at::Tensor targets;
  at::Tensor texture;  // [N,2], as texture_of() gives it
  at::Tensor folds;    // [N], if they are training images that were cross-validated
  at::Tensor
      peaks;  // [N,classes], if the head shows its parts: the greatest of each map, as part_densities() gives them
};

// parts [B,classes,H,W], in a unit that does not depend on how finely the image is cut.
inline at::Tensor part_densities(const at::Tensor& parts) {
  return parts.mul((parts.sym_size(2) * parts.sym_size(3)).guard_int(__FILE__, __LINE__));
}

// Each image's standard deviation; and the share of its variance that differs from one pixel to the next, which is near
// 1 for noise. images [B,channels,height,width] -> [B,2]
at::Tensor texture_of(const at::Tensor& images);

// What held-out images have shown about how far a model can be believed. Its functions can be traced.
struct Calibration {
  double output_weight = 1;  // The inverse of a temperature.
  // A capsule's length cannot fall below zero, and training pins all the losers' near it. So lengths rank an image's
  // other classes poorly, and a linear discriminant of its direction makes up for that.
  at::Tensor discriminant;  // [classes,dims + 1], with the biases last; undefined if the model has logits of its own
  at::Tensor class_means;   // [classes,dims]: unit vectors, along the mean direction of the training images.
  double farthest = 2;      // An image whose cosine distance to all of those is greater is unknown.
  // So is one that is blanker or noisier than these. A model that has learnt from few images cannot tell by its
  // features.
  double least_contrast = 0;
  double most_roughness = 1e9;
  double map_scale = 0;  // The density of parts at which a map is 1; 0 if the head shows none.
  at::Tensor platt;      // For several labels, in place of the first two: each one's slope and bias, [2,classes].
  // [classes]: the probability from which an image has a label. Of two exclusive classes one may have a threshold, and
  // the other then has kNoThreshold; otherwise this is undefined.
  at::Tensor thresholds;
  // [2,N,classes]: the probabilities of some held-out images, and their true indicators. Released models have none.
  at::Tensor held_out;
  static constexpr float kNoThreshold = 2;  // No probability reaches it.

  // With all that tells which images are unknown. A task adds the rest.
  static Calibration of(const Examples& learnt, const Examples& held_out, int64_t classes);
  // -> bool [B]
  at::Tensor is_unknown(const Examples& examples) const;

  // Throws unless it suits such a model.
  void require_fit(int64_t classes, bool several_labels) const;
  // Removes its tensors from a model file's. Nothing if the file has none.
  static std::optional<Calibration> take_from(io::TensorFile& file, at::Device device);
  void add_to(io::TensorFile& file) const;
};

}  // namespace flashcaps::tasks
