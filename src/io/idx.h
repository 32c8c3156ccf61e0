#pragma once

#include <cstdint>
#include <vector>

#include "io/files.h"

namespace flashcaps::io {

// The format of MNIST, gzipped or not.
template <class Value>
struct IdxArray {
  std::vector<int64_t> shape;
  std::vector<Value> values;
};

IdxArray<uint8_t> read_idx_bytes(const Path& path);
IdxArray<int64_t> read_idx_integers(const Path& path);

}  // namespace flashcaps::io
