#include "io/safetensors.h"

#include "io/safetensors_format.h"
#include "io/tensor.h"

namespace flashcaps::io {

TensorFile read_safetensors(const Path& path) { return parse_tensors(map_file(path), path); }

TensorFile parse_tensors(const Bytes& contents, const std::string& name) {
  const ArrayFile parsed = parse_safetensors(contents, name);
  TensorFile file{{}, parsed.metadata};
  for (const auto& [key, array] : parsed.arrays) file.tensors[key] = to_tensor(array);
  return file;
}

void write_safetensors(const Path& path, const TensorFile& file) {
  ArrayFile plain{{}, file.metadata};
  for (const auto& [name, tensor] : file.tensors) plain.arrays[name] = to_array(tensor.detach().cpu().contiguous());
  const std::string header = safetensors_header(plain);
  std::vector<std::string_view> pieces{header};
  for (const auto& [name, array] : plain.arrays) pieces.push_back(array.data.view);
  write_atomically(path, pieces);
}

}  // namespace flashcaps::io
