#pragma once

#include <ATen/core/Tensor.h>

#include "io/files.h"

namespace flashcaps::io {

// An image file as a viewer shows it: upright, on white, grey or RGB. -> float [height, width, 1 or 3] in 0..1.
// One whose shorter side is many times `wanted_side` is shrunk while it is decoded, to bound the memory.
at::Tensor read_image(const Path& path, int64_t wanted_side);

// The image files under a folder, in sorted order, without hidden ones.
std::vector<Path> list_images(const Path& folder);

}  // namespace flashcaps::io
