#pragma once

#include "io/bytes.h"
#include "io/raster.h"

namespace flashcaps::io {

// A Windows or OS/2 bitmap, as RGB or RGBA. libvips would need ImageMagick for it.
Raster decode_bmp(const Bytes& file, const std::string& name);

}  // namespace flashcaps::io
