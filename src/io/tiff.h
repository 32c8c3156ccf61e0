#pragma once

#include <string_view>

namespace flashcaps::io {

// What libvips does not tell about a TIFF file.
struct TiffFacts {
  int bits = 0;              // Of a value.
  bool has_opacity = false;  // Its one extra band says that it is opacity, rather than a measurement.
  bool is_stack = false;     // A second page is as large as the first, so it is no preview.
};

// All false if the file is damaged, which its decoder will report.
TiffFacts read_tiff_facts(std::string_view bytes);

}  // namespace flashcaps::io
