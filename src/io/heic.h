#pragma once

#include "io/bytes.h"
#include "io/raster.h"

namespace flashcaps::io {

// The primary image of a HEIC file, upright, as RGB or RGBA. The wheel's libvips has no HEVC decoder.
Raster decode_heic(const Bytes& file, const std::string& name);

}  // namespace flashcaps::io
