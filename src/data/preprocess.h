#pragma once

#include <span>

#include "base/random.h"
#include "base/settings.h"
#include "data/dataset.h"

namespace flashcaps::data {

// What brings any image to a model's input. Training, evaluation and prediction all go through it.
struct Preprocessing {
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  std::string resize;  // "stretch", "crop" or "pad"

  // float [B,H,W,C] in 0..1 -> [B,channels,height,width]
  at::Tensor operator()(const at::Tensor& images) const;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Preprocessing, channels, height, width, resize)

struct Batch {
  at::Tensor images;  // [B,channels,height,width] in 0..1
  at::Tensor labels;  // [B]
};

Batch load_batch(const Split& split, std::span<const int64_t> rows, const Preprocessing& preprocessing,
                 at::Device device);

// Calls visit(batch) on a subset's images in order.
void for_each_batch(const Subset& subset, int64_t batch_size, const Preprocessing& preprocessing, at::Device device,
                    const std::function<void(const Batch&)>& visit);

struct Augmentation {
  int64_t shift = 0;  // At most this many pixels along each axis; edges repeat.
  bool flip = false;  // Mirrors half the images, left to right.

  // What happens to image i depends only on random[rows[i]].
  at::Tensor operator()(const at::Tensor& images, std::span<const int64_t> rows, const Random& random) const;
};

}  // namespace flashcaps::data
