#include "search/grid.h"

#include <ATen/ATen.h>

namespace flashcaps::search {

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

}  // namespace flashcaps::search
