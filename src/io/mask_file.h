// Masks as PNG files, whose values must come through exactly.
#pragma once

#include <ATen/core/Tensor.h>

#include "io/files.h"
#include "io/raster.h"

namespace flashcaps::io {

struct MaskPixels {
  at::Tensor values;    // int32 [height,width,1 or 3]; of a PNG with a palette, the indices.
  std::string palette;  // Three bytes for each index; empty if there is none.
};
MaskPixels read_mask(const Path& path);

// With a palette, the values are its indices. The file says that flashcaps made it.
std::string encode_mask(const Raster& mask, std::string palette);
bool is_predicted_mask(const Path& path);

}  // namespace flashcaps::io
