// The format: magic, version, the header's length, then a Python dictionary such as
// {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
#include "io/npy.h"

#include <fmt/ranges.h>

#include <charconv>

namespace flashcaps::io {
namespace {

constexpr uint64_t kNpyHeaderLimit = 1 << 16;

std::string_view without_leading(std::string_view text, std::string_view letters) {
  return text.substr(std::min(text.find_first_not_of(letters), text.size()));
}

}  // namespace

Array parse_npy(const Bytes& file, const std::string& name) {
  if (!file.view.starts_with(kNpyMagic)) throw Error("{} is not a NumPy file", name);
  const auto damaged = [&] { return Error("{} is damaged: its header is malformed", name); };
  Cursor cursor(file, name);
  cursor.take(kNpyMagic.size());
  const uint64_t major_version = cursor.number(2) & 255;
  const uint64_t header_bytes = cursor.number(major_version == 1 ? 2 : 4);
  if (header_bytes > kNpyHeaderLimit)
    throw Error("{} has a header of {} bytes; the limit is 64 KiB", name, header_bytes);
  const std::string_view header = cursor.take(header_bytes).view;
  // The header from the key's value on.
  const auto value_of = [&](std::string_view key) {
    const size_t at = header.rfind(key);
    if (at == std::string_view::npos) throw damaged();
    return without_leading(header.substr(at + key.size()), "'\": ");
  };

  std::string_view sides = value_of("shape");
  if (!sides.starts_with('(')) throw damaged();
  std::vector<int64_t> shape;
  // Python 2 wrote "3L".
  while (!(sides = without_leading(sides, "(L, ")).starts_with(')')) {
    const auto [end, failure] = std::from_chars(sides.begin(), sides.end(), shape.emplace_back());
    if (failure != std::errc()) throw damaged();
    sides = {end, sides.end()};
  }
  const std::string_view type = value_of("descr");
  return dense_array(parse_element_type(type.substr(0, type.find_first_of("'\""))), shape, cursor.rest(), name,
                     value_of("fortran_order").starts_with("True"));
}

std::string npy_header(ElementType type, const std::vector<int64_t>& shape, bool column_major) {
  std::string header = fmt::format("{{'descr': '<{}{}', 'fortran_order': {}, 'shape': ({},), }}", type.kind, type.width,
                                   column_major ? "True" : "False", fmt::join(shape, ", "));
  // Padded so that the values start at a multiple of 64 bytes, after the ten that precede the dictionary.
  header.resize((header.size() + 10) / 64 * 64 + 53, ' ');
  header += '\n';
  return std::string(kNpyMagic) + '\1' + '\0' + static_cast<char>(header.size()) +
         static_cast<char>(header.size() >> 8) + header;
}

}  // namespace flashcaps::io
