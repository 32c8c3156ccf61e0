#pragma once

#include "io/array.h"

namespace flashcaps::io {

// Whether a file starts as a pickle of protocol 2 to 5 does.
bool is_pickle(std::string_view start);

// The NumPy arrays, and the lists of numbers or strings, in a pickled dictionary. Nothing is ever called or imported:
// a pickle that names anything but the parts of a NumPy array is refused.
NamedArrays parse_pickle(const Bytes& file, const std::string& name);

}  // namespace flashcaps::io
