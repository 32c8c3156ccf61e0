#include "nn/patch_pooling.h"

#include <ATen/ATen.h>

#include "ops/support.h"

namespace flashcaps::nn {

at::Tensor PatchSquares::shares(const at::Tensor& patches) const {
  const at::Tensor values = patches.permute({0, 2, 3, 1});
  const at::Tensor centred = values - values.mean({1, 2}, true);
  const at::Tensor weights = ops::above_zero((centred * centred).mean(3).square().unsqueeze(1), 1e-12);
  return weights / spread(sums(weights), patches);
}

at::Tensor PatchSquares::sums(const at::Tensor& patches) const {
  const auto missing = [&](int64_t axis) {
    return (side - patches.sym_size(axis).guard_int(__FILE__, __LINE__) % side) % side;
  };
  const at::Tensor whole =
      missing(2) + missing(3) == 0 ? patches : at::constant_pad_nd(patches, {0, missing(3), 0, missing(2)});
  return at::avg_pool2d(whole, ops::both(side), ops::both(side), ops::both(0)) * (side * side);
}

at::Tensor PatchSquares::spread(const at::Tensor& squares, const at::Tensor& patches) const {
  const auto squares_along = [&](int64_t axis) {
    const int64_t count = patches.sym_size(axis).guard_int(__FILE__, __LINE__);
    return at::arange(count, at::device(patches.device()).dtype(at::kLong)).div(side, "floor");
  };
  return squares.index_select(2, squares_along(2)).index_select(3, squares_along(3));
}

}  // namespace flashcaps::nn
