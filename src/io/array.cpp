#include "io/array.h"

#include <fmt/ranges.h>
#include <glib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <numeric>

namespace flashcaps::io {
namespace {

constexpr size_t kMostAxes = 32;

double half_value(uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  const double size =
      exponent == 31 ? NAN : std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  return bits >> 15 != 0 ? -size : size;
}

uint64_t bits_of(const Array& array) { return Cursor(array.data, "").number(array.type.width, array.type.big_endian); }

int64_t signed_value(const Array& array) {
  const int64_t unused = 64 - 8 * array.type.width;
  return static_cast<int64_t>(bits_of(array) << unused) >> unused;
}

}  // namespace

ElementType parse_element_type(std::string_view notation) {
  const bool big_endian = notation.starts_with('>');
  if (notation.find_first_of("<>|=") == 0) notation.remove_prefix(1);
  uint16_t count = 0;
  if (notation.size() < 2 || std::from_chars(notation.begin() + 1, notation.end(), count).ptr != notation.end())
    return {};
  const ElementType type{notation[0], notation[0] == 'U' ? 4 * count : count, big_endian};
  const bool usual_width =
      count <= 8 && std::has_single_bit(count) && (type.kind == 'f' ? count > 1 : type.kind != 'b' || count == 1);
  return (type.is_text() && count > 0) || (type.is_number() && usual_width) ? type : ElementType();
}

int64_t Array::size() const { return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()); }

Array Array::row(int64_t index) const {
  return {type,
          {shape.begin() + 1, shape.end()},
          {strides.begin() + 1, strides.end()},
          {data.view.substr(index * strides[0]), data.owner}};
}

Array Array::rows(int64_t first, int64_t count) const {
  Array part = *this;
  part.shape[0] = count;
  part.data.view.remove_prefix(first * strides[0]);
  return part;
}

Array Array::permuted(const std::vector<int64_t>& axes) const {
  Array result{type, {}, {}, data};
  for (const int64_t axis : axes) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Array Array::with_new_axis(int64_t axis) const {
  Array result = *this;
  result.shape.insert(result.shape.begin() + axis, 1);
  result.strides.insert(result.strides.begin() + axis, 0);
  return result;
}

Array Array::with_last_axis_as(const std::vector<int64_t>& sides) const {
  Array result{type, {shape.begin(), shape.end() - 1}, {strides.begin(), strides.end() - 1}, data};
  int64_t stride = shape.back() * strides.back();
  for (const int64_t side : sides) {
    result.shape.push_back(side);
    result.strides.push_back(stride /= side);
  }
  return result;
}

double Array::number() const {
  if (type.kind == 'i') return static_cast<double>(signed_value(*this));
  const uint64_t bits = bits_of(*this);
  if (type.kind != 'f') return static_cast<double>(bits);
  if (type.width == 2) return half_value(bits);
  return type.width == 4 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : std::bit_cast<double>(bits);
}

std::string Array::text() const {
  if (type.kind == 'i') return std::to_string(signed_value(*this));
  if (type.kind == 'f')
    return type.width == 8 ? fmt::format("{}", number()) : fmt::format("{}", static_cast<float>(number()));
  if (type.is_number()) return std::to_string(bits_of(*this));
  std::string text;
  Cursor letters({data.view.substr(0, type.width)}, "");
  while (!letters.rest().view.empty()) {
    const uint64_t letter = letters.number(type.kind == 'U' ? 4 : 1, type.big_endian);
    if (letter == 0) break;
    std::array<char, 6> encoded{static_cast<char>(letter)};
    text.append(encoded.data(), type.kind == 'U' ? g_unichar_to_utf8(letter, encoded.data()) : 1);
  }
  return text;
}

Array dense_array(ElementType type, std::vector<int64_t> shape, Bytes data, const std::string& name,
                  bool column_major) {
  if (shape.size() > kMostAxes) throw Error("{} is damaged: its header gives {} axes", name, shape.size());
  // An empty axis does not excuse the others, whose product makes the strides.
  double span = 1;
  for (const int64_t side : shape) span *= side < 0 ? INFINITY : static_cast<double>(std::max<int64_t>(side, 1));
  if (span * static_cast<double>(type.width + 1) > 1e15) {
    throw Error("{} is damaged: its header gives the impossible shape {}", name, shape);
  }
  Array array{type, std::move(shape), {}, std::move(data)};
  if (type.kind == 'O') array.data = {};
  const auto bytes = static_cast<size_t>(array.size() * type.width);
  if (bytes > array.data.view.size()) throw Error("{} is truncated: its header gives the shape {}", name, array.shape);
  if (bytes < array.data.view.size()) throw Error("{} holds more data than its header says", name);
  array.strides.resize(array.rank());
  for (int64_t i = 0, stride = bytes == 0 ? 0 : type.width; i < array.rank(); ++i) {
    const int64_t axis = column_major ? i : array.rank() - 1 - i;
    array.strides[axis] = stride;
    stride *= array.shape[axis];
  }
  return array;
}

}  // namespace flashcaps::io
