#include "io/safetensors.h"

#include "io/safetensors_format.h"
#include "io/tensor.h"

namespace flashcaps::io {

TensorFile read_safetensors(const Path& path) {
  const ArrayFile parsed = parse_safetensors(map_file(path), path.string());
  TensorFile file{{}, parsed.metadata};
  for (const auto& [name, array] : parsed.arrays) file.tensors[name] = to_tensor(array);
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
