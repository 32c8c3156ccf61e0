#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "base/random.h"

namespace flashcaps::data {

struct Augmentation {
  int64_t shift = 0;  // At most this many pixels along each axis; edges repeat.
  bool flip = false;  // Mirrors half the images, left to right.
  int64_t erase = 0;  // The side of a square, in half the images, that takes the image's mean colour.

  // What happens to image i depends only on random[rows[i]].
  at::Tensor operator()(const at::Tensor& images, std::span<const int64_t> rows, const Random& random) const;
};

}  // namespace flashcaps::data
