#include <charconv>
#include <cstring>

#include "io/raster.h"

namespace flashcaps::io {
namespace {

// The next number, of at most `digits`, past spaces and comments.
int64_t next_number(Cursor& file, size_t digits = 9) {
  const std::string_view text = file.rest().view;
  size_t at = 0;
  while ((at = text.find_first_not_of(" \t\r\n\v\f", at)) < text.size() && text[at] == '#')
    at = text.find_first_of("\r\n", at);
  if (at >= text.size()) throw Error("{} is truncated", file.name());
  const std::string_view word = text.substr(at, digits);
  uint32_t number = 0;
  const auto [end, failure] = std::from_chars(word.begin(), word.end(), number);
  if (failure != std::errc()) throw Error("{} has {:?} where a number belongs", file.name(), word);
  file.take(end - text.begin());
  return number;
}

}  // namespace

Raster decode_pnm(const Bytes& file, const std::string& name) {
  Cursor rest(file, name);
  // P1, P2 and P3 are bits, grey and colour as text; P4, P5 and P6 are the same as bytes.
  const int kind = rest.take(2).view[1] - '1';
  const bool is_text = kind < 3;
  const bool is_bits = kind % 3 == 0;
  Raster image{.channels = kind % 3 == 2 ? 3 : 1};
  image.width = next_number(rest);
  image.height = next_number(rest);
  if (!is_bits) image.white = next_number(rest);
  if (image.white < 1 || image.white > 65'535)
    throw Error("{} gives {} as its largest value, which must be from 1 to 65,535", name, image.white);
  require_image_shape(name, image.height, image.width, image.channels);
  const int64_t count = image.height * image.width * image.channels;
  const int64_t row_bytes = is_bits && !is_text ? (image.width + 7) / 8 : count / image.height * image.value_bytes();
  rest.take(1);
  const std::string_view bytes = Cursor(rest).take(is_text ? count : image.height * row_bytes).view;
  image.allocate(name);

  for (int64_t at = 0; at < count; ++at) {
    const auto byte = [&](int64_t position) { return static_cast<uint8_t>(bytes[position]); };
    int64_t value = 0;
    if (is_text) {
      value = std::min(is_bits ? next_number(rest, 1) : next_number(rest), image.white);
    } else if (is_bits) {
      value = byte(at / image.width * row_bytes + at % image.width / 8) >> (7 - at % image.width % 8) & 1;
    } else {
      value = image.value_bytes() == 1 ? byte(at) : byte(2 * at) << 8 | byte(2 * at + 1);
    }
    if (is_bits) value = value == 0 ? 255 : 0;  // A set bit is ink.
    std::memcpy(&image.values[at * image.value_bytes()], &value, image.value_bytes());
  }
  return image;
}

}  // namespace flashcaps::io
