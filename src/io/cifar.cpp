// A record is a label, or a coarse and a fine one, then three planes of 32×32 bytes.
#include "io/array_formats.h"

namespace flashcaps::io {

NamedArrays parse_cifar(const Bytes& file, const std::string& name, int64_t label_bytes) {
  constexpr int64_t kSide = 32;
  constexpr int64_t kPixelBytes = 3 * kSide * kSide;
  const int64_t size = std::ssize(file.view);
  if (size % (kPixelBytes + label_bytes) != 0) label_bytes = 3 - label_bytes;
  const int64_t record = kPixelBytes + label_bytes;
  if (size == 0 || size % record != 0)
    throw Error("{} is truncated, or not a CIFAR file of 3,073 or 3,074 bytes a record", name);
  const auto from = [&](int64_t offset) { return Bytes{file.view.substr(offset), file.owner}; };
  return {
      {"images", {{'u', 1}, {size / record, kSide, kSide, 3}, {record, kSide, 1, kSide * kSide}, from(label_bytes)}},
      {"labels", {{'u', 1}, {size / record}, {record}, from(label_bytes - 1)}}};
}

}  // namespace flashcaps::io
