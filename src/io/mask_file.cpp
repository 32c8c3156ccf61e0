#include "io/mask_file.h"

#include <ATen/ATen.h>
#include <zlib.h>

#include "base/errors.h"
#include "io/image.h"

namespace flashcaps::io {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";
constexpr std::string_view kMadeByUs = "Software\0flashcaps mask"sv;
constexpr size_t kColourType = 9;  // Within the header's chunk.
constexpr char kIndexed = 3;

using Chunks = std::vector<std::pair<std::string, std::string>>;

// None for another format. A damaged file is for the decoder to refuse.
Chunks chunks_of(std::string_view file) {
  Chunks chunks;
  if (!file.starts_with(kPngSignature)) return chunks;
  for (file.remove_prefix(kPngSignature.size()); file.size() >= 12;) {
    size_t length = 0;
    for (const char byte : file.substr(0, 4)) length = length << 8 | static_cast<uint8_t>(byte);
    if (length > file.size() - 12) return {};
    chunks.emplace_back(file.substr(4, 4), file.substr(8, length));
    file.remove_prefix(12 + length);
  }
  return chunks;
}

std::string png_of(const Chunks& chunks) {
  std::string file(kPngSignature);
  const auto add_number = [&](uint64_t number) {
    for (int shift = 24; shift >= 0; shift -= 8) file += static_cast<char>(number >> shift);
  };
  for (const auto& [kind, body] : chunks) {
    add_number(body.size());
    const size_t start = file.size();
    file.append(kind).append(body);
    add_number(crc32_z(0, reinterpret_cast<const Bytef*>(&file[start]), file.size() - start));
  }
  return file;
}

}  // namespace

// libvips gives only a palette's colours, of which two may be equal. With a palette of greys, they are the indices.
MaskPixels read_mask(const Path& path) {
  constexpr int64_t kWholeSize = 1 << 20;
  Bytes file = map_file(path);
  Chunks chunks = chunks_of(file.view);
  std::string palette;
  if (!chunks.empty() && chunks[0].second.size() > kColourType && chunks[0].second[kColourType] == kIndexed) {
    std::erase_if(chunks, [](const auto& chunk) { return chunk.first == "tRNS"; });
    for (auto& [kind, body] : chunks) {
      if (kind != "PLTE") continue;
      palette = body;
      for (size_t at = 0; at < body.size(); ++at) body[at] = static_cast<char>(at / 3);
    }
    file = Bytes::own(png_of(chunks));
  }
  const at::Tensor pixels = decode_image(file, path, kWholeSize).pixels;
  const at::Tensor values = pixels.to(at::kInt).contiguous();
  const bool are_whole = !pixels.is_floating_point() || values.to(pixels.scalar_type()).equal(pixels);
  if (!are_whole || (values.size(2) != 1 && values.size(2) != 3))
    throw Error("the mask {} must hold whole numbers, in one band or as colours", path.string());
  return {values, palette};
}

std::string encode_mask(const Raster& mask, std::string palette) {
  const at::Tensor pixels =
      at::from_blob(const_cast<uint8_t*>(mask.values.data()), {mask.height, mask.width, mask.channels},
                    mask.value_bytes() == 2 ? at::kUInt16 : at::kByte);
  Chunks chunks = chunks_of(encode_png(pixels));
  chunks.insert(chunks.begin() + 1, {"tEXt", std::string(kMadeByUs)});
  if (!palette.empty() && mask.channels * mask.value_bytes() == 1) {
    palette.resize(size_t{3} * 256);
    chunks[0].second[kColourType] = kIndexed;
    chunks.insert(chunks.begin() + 2, {"PLTE", palette});
  }
  return png_of(chunks);
}

bool is_predicted_mask(const Path& path) {
  return map_file(path).view.substr(0, 100).find(kMadeByUs) != std::string_view::npos;
}

}  // namespace flashcaps::io
