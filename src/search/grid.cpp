#include "search/grid.h"

#include <ATen/ATen.h>
#include <zlib.h>

#include "base/hash.h"
#include "io/image.h"

namespace flashcaps::search {
namespace {

// A PNG file's signature and header, after which other chunks may stand.
constexpr size_t kHeaderBytes = 33;

std::string big_endian(uint64_t number) {
  return {static_cast<char>(number >> 24), static_cast<char>(number >> 16), static_cast<char>(number >> 8),
          static_cast<char>(number)};
}

// A text chunk with a hash of the chunks that follow it. Its length is always the same.
std::string mark_for(std::string_view rest) {
  const std::string chunk = fmt::format("tEXtSoftware{}flashcaps grid {:016x}", '\0', hash_bytes(rest));
  return big_endian(chunk.size() - 4) + chunk +
         big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size()));
}

}  // namespace

at::Tensor draw_grid(const at::Tensor& images) {
  constexpr int64_t kLeastSide = 64;
  constexpr int64_t kGap = 2;
  constexpr int64_t kQueryGap = 8;
  constexpr int kWhite = 255;
  const int64_t zoom = (kLeastSide - 1) / std::max(images.size(3), images.size(4)) + 1;
  const at::Tensor shown = images.size(2) == 3 ? images : images.mean(2, true);
  const at::Tensor cells =
      (kWhite * shown.clamp(0, 1)).round().to(at::kByte).repeat_interleave(zoom, 3).repeat_interleave(zoom, 4);
  // [queries,height,columns,width,channels] -> [queries × height,columns × width,channels]
  const auto tiled = [&](const at::Tensor& part, int64_t gap_after) {
    const at::Tensor framed = at::constant_pad_nd(part, {kGap, gap_after, kGap, kGap}, kWhite);
    return framed.permute({0, 3, 1, 4, 2}).flatten(2, 3).flatten(0, 1);
  };
  return at::cat({tiled(cells.slice(1, 0, 1), kQueryGap), tiled(cells.slice(1, 1), kGap)}, 1);
}

std::string encode_grid(const at::Tensor& grid) {
  std::string file = io::encode_png(grid);
  return file.insert(kHeaderBytes, mark_for(std::string_view(file).substr(kHeaderBytes)));
}

bool is_grid_file(const io::Path& path) {
  const io::Bytes file = io::map_file(path);
  const size_t rest = kHeaderBytes + mark_for("").size();
  return file.view.size() > rest && file.view.substr(kHeaderBytes).starts_with(mark_for(file.view.substr(rest)));
}

}  // namespace flashcaps::search
