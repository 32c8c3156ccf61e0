#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>

namespace flashcaps::io {

// What libvips does not tell about a TIFF file.
struct TiffFacts {
  int bits = 0;                    // Of a value.
  bool has_opacity = false;        // Its one extra band says that it is opacity, rather than a measurement.
  bool is_stack = false;           // A second page is as large as the first, so it is no preview.
  bool needs_own_decoder = false;  // libvips reads neither packed values, as of 12 bits, nor tiles of separate bands.
  int orientation = 1;
};

// All false if the file is damaged, which its decoder will report.
TiffFacts read_tiff_facts(std::string_view bytes);

// For those that need it. -> [height,width,bands], as stored. `name` is for messages.
at::Tensor decode_tiff(std::string_view bytes, const std::string& name);

}  // namespace flashcaps::io
