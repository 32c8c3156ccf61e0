#pragma once

#include "io/array.h"

namespace flashcaps::io {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// NumPy's format. An array of objects or records comes back with the kind 'O' and no data.
Array parse_npy(const Bytes& file, const std::string& name);

// What precedes the values in such a file.
std::string npy_header(ElementType type, const std::vector<int64_t>& shape, bool column_major);

}  // namespace flashcaps::io
