// The format: the header's length as eight little-endian bytes, a JSON header, then the tensors' bytes.
#include "io/safetensors.h"

#include <ATen/ATen.h>

#include <bit>
#include <fstream>

#include "base/errors.h"

namespace flashcaps::io {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr const char* kMetadataKey = "__metadata__";
constexpr uint64_t kHeaderLimit = 100'000'000;  // The format's own.

const std::map<std::string, at::ScalarType>& types() {
  static const std::map<std::string, at::ScalarType> by_name{
      {"F64", at::kDouble}, {"F32", at::kFloat}, {"F16", at::kHalf}, {"BF16", at::kBFloat16}, {"I64", at::kLong},
      {"I32", at::kInt},    {"I16", at::kShort}, {"I8", at::kChar},  {"U8", at::kByte},       {"BOOL", at::kBool}};
  return by_name;
}

std::string type_name(at::ScalarType type) {
  for (const auto& [name, known] : types()) {
    if (known == type) return name;
  }
  throw Error("safetensors files cannot hold the type {}", c10::toString(type));
}

// `data_start` and `data_bytes` locate the part of the file that follows the header.
at::Tensor read_tensor(const Path& path, std::istream& stream, uint64_t data_start, uint64_t data_bytes,
                       const std::string& name, const nlohmann::json& entry) {
  const auto type = types().find(entry.at("dtype"));
  if (type == types().end())
    throw Error("{}: {} has the unsupported type {}", path.string(), name, entry["dtype"].dump());
  const std::vector<int64_t> shape = entry.at("shape");
  const std::array<uint64_t, 2> range = entry.at("data_offsets");
  if (range[1] > data_bytes) throw Error("{} is truncated", path.string());
  auto bytes = static_cast<double>(at::elementSize(type->second));
  for (const int64_t size : shape) bytes *= size < 0 ? NAN : static_cast<double>(size);
  if (range[0] > range[1] || bytes != static_cast<double>(range[1] - range[0])) {
    throw Error("{} is damaged: the shape of {} does not match its size", path.string(), name);
  }
  at::Tensor tensor = at::empty(shape, type->second);
  stream.seekg(static_cast<std::streamoff>(data_start + range[0]));
  if (!stream.read(static_cast<char*>(tensor.data_ptr()), static_cast<std::streamsize>(tensor.nbytes()))) {
    throw Error("cannot read {}", path.string());
  }
  return tensor;
}

}  // namespace

TensorFile read_safetensors(const Path& path) {
  require_file(path);
  const uint64_t file_bytes = std::filesystem::file_size(path);
  std::ifstream stream(path, std::ios::binary);
  uint64_t header_bytes = 0;
  stream.read(reinterpret_cast<char*>(&header_bytes), sizeof(header_bytes));
  if (stream.peek() != '{' || header_bytes > kHeaderLimit) throw Error("{} is not a safetensors file", path.string());
  const uint64_t data_start = sizeof(header_bytes) + header_bytes;
  if (data_start > file_bytes) throw Error("{} is truncated", path.string());
  std::string header_text(header_bytes, ' ');
  stream.read(header_text.data(), static_cast<std::streamsize>(header_bytes));

  TensorFile file;
  try {
    const auto header = nlohmann::json::parse(header_text);
    for (const auto& [name, entry] : header.items()) {
      if (name == kMetadataKey) {
        entry.get_to(file.metadata);
      } else {
        file.tensors[name] = read_tensor(path, stream, data_start, file_bytes - data_start, name, entry);
      }
    }
  } catch (const Json::exception&) {
    throw Error("{} is damaged: its safetensors header is malformed", path.string());
  }
  return file;
}

void write_safetensors(const Path& path, const TensorFile& file) {
  Json header{{kMetadataKey, file.metadata}};
  std::vector<at::Tensor> dense;
  size_t offset = 0;
  for (const auto& [name, tensor] : file.tensors) {
    dense.push_back(tensor.detach().cpu().contiguous());
    header[name] = {{"dtype", type_name(tensor.scalar_type())},
                    {"shape", tensor.sizes().vec()},
                    {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  std::string header_text = to_text(header);
  header_text.resize((header_text.size() + 7) / 8 * 8, ' ');  // Aligns the data for readers that map the file.
  const uint64_t header_bytes = header_text.size();
  std::vector<std::string_view> pieces{{reinterpret_cast<const char*>(&header_bytes), sizeof(header_bytes)},
                                       header_text};
  for (const at::Tensor& tensor : dense)
    pieces.emplace_back(static_cast<const char*>(tensor.data_ptr()), tensor.nbytes());
  write_atomically(path, pieces);
}

}  // namespace flashcaps::io
