#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/bytes.h"

namespace flashcaps::io {

// A decoded image, in a form that needs no other library.
struct Raster {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t white = 255;          // Above 255, a value takes two bytes, in the machine's order.
  std::vector<uint8_t> values;  // [height,width,channels]

  int64_t value_bytes() const { return white > 255 ? 2 : 1; }
  // Fills `values` with zeros. Throws if the shape is past the limits.
  void allocate(const std::string& name);
};

// Throws if an image of this shape is past the limits. `name` is for the message.
void require_image_shape(const std::string& name, int64_t height, int64_t width, int64_t channels);

// A Windows or OS/2 bitmap, as RGB or RGBA. libvips would need ImageMagick for it.
Raster decode_bmp(const Bytes& file, const std::string& name);

// A PBM, PGM or PPM file, as text or bytes. The wheel's libvips has no loader for these.
Raster decode_pnm(const Bytes& file, const std::string& name);

// The primary image of a HEIC file, upright, as RGB or RGBA. The wheel's libvips has no HEVC decoder.
Raster decode_heic(const Bytes& file, const std::string& name);

}  // namespace flashcaps::io
