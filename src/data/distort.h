#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "base/random.h"

namespace flashcaps::data {

// Another view of each image [B,C,H,W] in 0..1: a part of it, enlarged, in other light and colours. What the two views
// still share is mostly what the image shows. With `may_mirror`, half of them are mirrored too. Image i depends only on
// draws[i].
at::Tensor distorted(const at::Tensor& images, std::span<const Random> draws, bool may_mirror);

}  // namespace flashcaps::data
