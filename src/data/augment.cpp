#include "data/augment.h"

#include <ATen/ATen.h>

#include "ops/support.h"

namespace flashcaps::data {
namespace {

at::Tensor erase_squares(const at::Tensor& images, int64_t square, std::span<const int64_t> rows,
                         const Random& random) {
  // [B,side]: whether the square covers each pixel along an axis.
  const auto covered = [&](const char* axis, int64_t side) {
    if (side == 1) return at::ones({1, 1}, images.options().dtype(at::kBool));  // A signal's one row.
    std::vector<int64_t> firsts;
    for (const int64_t row : rows) {
      const Random draw = random[row]["erase"];
      firsts.push_back(draw["whether"].below(2) == 1 ? draw[axis].below(side - square + 1) : side);
    }
    const at::Tensor into = at::arange(side) - at::tensor(firsts).unsqueeze(1);
    return ops::upload((into >= 0) & (into < square), images.device());
  };
  const at::Tensor inside = covered("y", images.size(2)).unsqueeze(2) & covered("x", images.size(3)).unsqueeze(1);
  return at::where(inside.unsqueeze(1), images.mean({2, 3}, true), images);
}

}  // namespace

at::Tensor Augmentation::operator()(const at::Tensor& images, std::span<const int64_t> rows, const Random& random,
                                    const Turns& turns) const {
  if (shift == 0 && !flip && erase == 0) return images;
  // [B,side]: for each pixel along an axis, the one that it is copied from.
  const auto sources = [&](const char* axis, int64_t side, bool may_mirror) {
    std::vector<int64_t> positions;
    for (const int64_t row : rows) {
      const int64_t offset = random[row][axis].below(2 * shift + 1) - shift;
      const bool mirror = may_mirror && (turns.random[row]["flip"].below(2) + turns.epoch) % 2 == 1;
      for (int64_t i = 0; i < side; ++i)
        positions.push_back(std::clamp<int64_t>((mirror ? side - 1 - i : i) + offset, 0, side - 1));
    }
    return ops::upload(at::tensor(positions), images.device()).view({-1, side});
  };
  const at::Tensor ys = sources("y", images.size(2), false).unsqueeze(1).unsqueeze(3);
  const at::Tensor xs = sources("x", images.size(3), flip).unsqueeze(1).unsqueeze(2);
  const at::Tensor moved = images.gather(2, ys.expand_as(images)).gather(3, xs.expand_as(images));
  return erase > 0 ? erase_squares(moved, erase, rows, random) : moved;
}

}  // namespace flashcaps::data
