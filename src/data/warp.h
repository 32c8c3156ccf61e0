#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "base/random.h"

namespace flashcaps::data {

// The strength is in degrees for rotating and shearing, a fraction of the shorter side for shifting, and a factor for
// scaling.
enum class Warp : uint8_t { kRotate, kShift, kScale, kShear };

// Warps images [B,C,H,W] about their centres, and repeats the edge. Each draws its direction from random[row].
at::Tensor warped(const at::Tensor& images, std::span<const int64_t> rows, Warp warp, double strength,
                  const Random& random);

}  // namespace flashcaps::data
