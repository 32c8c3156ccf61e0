#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "base/values.h"
#include "io/files.h"
#include "io/raster.h"

namespace flashcaps::io {

// What a file's transparency did to its picture. Caches store these numbers.
enum class Alpha : uint8_t {
  kHarmless,
  kHidesAll,  // Nothing is left to see.
  kVeils,     // It varies, and hardly any pixel is opaque or clear, as with a band of measurements.
};

struct Image {
  at::Tensor pixels;                    // [height,width,channels], of any numeric type, with the file's own values.
  ImageSize full_size;                  // Before any shrinking.
  std::optional<uint64_t> file_digest;  // Only if it is so large that its pixels depend on `wanted_side`.
  Alpha alpha = Alpha::kHarmless;
  bool is_signal = false;  // Its one row is time.
};

// An image file as a viewer shows it: upright, on white, and grey or RGB unless it has other bands. A large one is
// shrunk while it is decoded, though never below 1.5 times `wanted_side`, which leaves the final filter some room.
Image read_image(const Path& path, int64_t wanted_side);
// The same for a file's contents. `name` is for messages.
Image decode_image(const Bytes& file, const std::string& name, int64_t wanted_side);

// pixels [height,width,1 or 3], uint8 or for a grey PNG uint16 -> a file's contents
std::string encode_png(const at::Tensor& pixels);
std::string encode_jpeg(const at::Tensor& pixels);

}  // namespace flashcaps::io
