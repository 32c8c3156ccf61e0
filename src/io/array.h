// Arrays as files hold them. Every parser gives these, so none needs LibTorch.
#pragma once

#include <map>
#include <vector>

#include "io/bytes.h"

namespace flashcaps::io {

struct ElementType {
  // NumPy's letters: unsigned, integer, float, bool, 'S' for bytes and 'U' for UTF-32. 'B' is bfloat16, and 'O' stands
  // for all that we do not read.
  char kind = 'O';
  int64_t width = 0;  // In bytes.
  bool big_endian = false;

  bool is_number() const { return std::string_view("uifb").find(kind) != std::string_view::npos; }
  bool is_text() const { return kind == 'S' || kind == 'U'; }
  bool operator==(const ElementType&) const = default;
};

// From NumPy's notation, such as "<f4".
ElementType parse_element_type(std::string_view notation);

struct Array {
  ElementType type;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In bytes.
  Bytes data;                    // From the first element on. It need not be aligned.

  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const;
  // These share the data.
  Array row(int64_t index) const;
  Array rows(int64_t first, int64_t count) const;
  Array permuted(const std::vector<int64_t>& axes) const;
  Array with_new_axis(int64_t axis) const;
  Array with_last_axis_as(const std::vector<int64_t>& sides) const;

  // Of the first element.
  double number() const;
  std::string text() const;  // A number is written without a needless ".0".
};

using NamedArrays = std::map<std::string, Array>;

// Throws unless `data` is exactly as large as the shape says. `name` is for the message.
Array dense_array(ElementType type, std::vector<int64_t> shape, Bytes data, const std::string& name,
                  bool column_major = false);

}  // namespace flashcaps::io
