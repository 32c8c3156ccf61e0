#pragma once

#include <ATen/core/Tensor.h>

#include <map>

#include "io/files.h"

namespace flashcaps::io {

struct TensorFile {
  std::map<std::string, at::Tensor> tensors;
  std::map<std::string, std::string> metadata;
};

TensorFile read_safetensors(const Path& path);
// The same for a file's contents. `name` is for messages.
TensorFile parse_tensors(const Bytes& contents, const std::string& name);
void write_safetensors(const Path& path, const TensorFile& file);

}  // namespace flashcaps::io
