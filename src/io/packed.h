#pragma once

#include <cstdint>
#include <string>

namespace flashcaps::io {

// Rows of `values` numbers of 9 to 15 bits -> 16 bits for each. The numbers run on from byte to byte, highest bit
// first, and each row starts at a byte.
std::string unpack_bits(std::string_view block, int64_t values, int64_t bits);

}  // namespace flashcaps::io
