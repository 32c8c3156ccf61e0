// The safetensors format, in terms of plain arrays. safetensors.h has it for tensors.
#pragma once

#include "io/array.h"

namespace flashcaps::io {

struct ArrayFile {
  NamedArrays arrays;
  std::map<std::string, std::string> metadata;
};

ArrayFile parse_safetensors(const Bytes& file, const std::string& name);

// What precedes the arrays' bytes, which must follow in the order of their names.
std::string safetensors_header(const ArrayFile& file);

}  // namespace flashcaps::io
