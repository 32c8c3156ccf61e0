#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "base/random.h"

namespace flashcaps::data {

// The strength is in degrees for rotating and shearing, a fraction of the shorter side for shifting, and a factor for
// scaling.
enum class Warp : uint8_t { kRotate, kShift, kScale, kShear };

// Images [B,C,H,W] whose pixels come from where `maps` [B,2,3] send them. Both axes run from -1 to 1, and the edge
// repeats.
at::Tensor resampled(const at::Tensor& images, const at::Tensor& maps);

// Warps images [B,C,H,W] about their centres, and repeats the edge. Each draws its direction from random[row].
at::Tensor warped(const at::Tensor& images, std::span<const int64_t> rows, Warp warp, double strength,
                  const Random& random);

}  // namespace flashcaps::data
