#pragma once

#include <xxhash.h>

#include <cstdint>
#include <string_view>

namespace flashcaps {

// XXH3, whose values are fixed by its specification. Model files store them.
inline uint64_t hash_bytes(std::string_view bytes, uint64_t seed = 0) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

template <class Value>
std::string_view bytes_of(const Value* values, size_t count) {
  return {reinterpret_cast<const char*>(values), count * sizeof(Value)};
}

}  // namespace flashcaps
