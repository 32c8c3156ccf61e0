#pragma once

#include "io/bytes.h"
#include "io/raster.h"

namespace flashcaps::io {

// A PBM, PGM or PPM file, as text or bytes. The wheel's libvips has no loader for these.
Raster decode_pnm(const Bytes& file, const std::string& name);

}  // namespace flashcaps::io
