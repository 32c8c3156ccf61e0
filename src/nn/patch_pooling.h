// Pools a transformer's patches in squares, without letting a small thing drown in its surroundings.
#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::nn {

// All maps are [B,channels,H,W]. The squares at the bottom and the right may be cut short.
struct PatchSquares {
  int64_t side;

  // Each patch's share of its square, by the fourth power of its distance from the image's mean patch. -> [B,1,H,W]
  at::Tensor shares(const at::Tensor& patches) const;
  at::Tensor pool(const at::Tensor& patches) const { return side == 1 ? patches : sums(patches.mul(shares(patches))); }

  at::Tensor sums(const at::Tensor& patches) const;
  // Gives each patch of a map of the size of `patches` the value of its square.
  at::Tensor spread(const at::Tensor& squares, const at::Tensor& patches) const;
};

}  // namespace flashcaps::nn
