// The format: the header's length as eight little-endian bytes, a JSON header, then the tensors' bytes.
#include "io/safetensors_format.h"

#include "base/hash.h"
#include "base/json.h"

namespace flashcaps::io {
namespace {

constexpr const char* kMetadataKey = "__metadata__";
constexpr uint64_t kHeaderLimit = 16 << 20;

const std::map<std::string, ElementType>& types() {
  static const std::map<std::string, ElementType> by_name{
      {"F64", {'f', 8}}, {"F32", {'f', 4}}, {"F16", {'f', 2}}, {"BF16", {'B', 2}}, {"I64", {'i', 8}},
      {"I32", {'i', 4}}, {"I16", {'i', 2}}, {"I8", {'i', 1}},  {"U8", {'u', 1}},   {"BOOL", {'b', 1}}};
  return by_name;
}

Array parse_entry(const nlohmann::json& entry, Cursor data) {
  const auto type = types().find(entry.at("dtype"));
  if (type == types().end()) throw Error("{} holds the unsupported type {}", data.name(), entry["dtype"].dump());
  const std::array<uint64_t, 2> range = entry.at("data_offsets");
  data.take(range[0]);
  return dense_array(type->second, entry.at("shape"), data.take(range[1] - range[0]), data.name());
}

}  // namespace

ArrayFile parse_safetensors(const Bytes& file, const std::string& name) {
  if (file.view.size() <= 8 || file.view[8] != '{') throw Error("{} is not a safetensors file", name);
  Cursor cursor(file, name);
  const uint64_t header_bytes = cursor.number(8);
  if (header_bytes > kHeaderLimit) throw Error("{} has a header of {} bytes; the limit is 16 MiB", name, header_bytes);
  const std::string_view text = cursor.take(header_bytes).view;
  const auto damaged = [&] { return Error("{} is damaged: its safetensors header is malformed", name); };
  ArrayFile parsed;
  try {
    const auto header = nlohmann::json::parse(text, [&](int depth, auto /*event*/, const nlohmann::json& value) {
      if (depth > 3 || value.is_number_float()) throw damaged();
      return true;
    });
    for (const auto& [key, entry] : header.items()) {
      if (key == kMetadataKey) {
        entry.get_to(parsed.metadata);
      } else {
        parsed.arrays[key] = parse_entry(entry, cursor);
      }
    }
  } catch (const Json::exception&) {
    throw damaged();
  }
  // Arrays that overlap could claim far more memory than the file has bytes.
  for (const auto& [key, array] : parsed.arrays) cursor.take(array.data.view.size());
  return parsed;
}

std::string safetensors_header(const ArrayFile& file) {
  Json header{{kMetadataKey, file.metadata}};
  size_t offset = 0;
  for (const auto& [key, array] : file.arrays) {
    const auto type = std::ranges::find(types(), array.type, [](const auto& named) { return named.second; });
    if (type == types().end()) throw Error("safetensors files cannot hold the type of {}", key);
    header[key] = {
        {"dtype", type->first}, {"shape", array.shape}, {"data_offsets", {offset, offset + array.data.view.size()}}};
    offset += array.data.view.size();
  }
  std::string text = to_text(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Aligns the data for readers that map the file.
  const uint64_t header_bytes = text.size();
  return std::string(bytes_of(&header_bytes, 1)) + text;
}

}  // namespace flashcaps::io
