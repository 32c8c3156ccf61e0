#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "base/random.h"

namespace flashcaps::data {

struct Augmentation {
  int64_t shift = 0;  // At most this many pixels along each axis; edges repeat.
  bool flip = false;  // Mirrors half the images, left to right.
  int64_t erase = 0;  // The side of a square, in half the images, that takes the image's mean colour.

  // Which images are mirrored. Each is in every second epoch, so two epochs show both its sides, as coins would not.
  struct Turns {
    Random random;  // The same in all epochs.
    int64_t epoch = 0;
  };

  // What happens to image i depends only on random[rows[i]] and its turn.
  at::Tensor operator()(const at::Tensor& images, std::span<const int64_t> rows, const Random& random,
                        const Turns& turns) const;
};

}  // namespace flashcaps::data
