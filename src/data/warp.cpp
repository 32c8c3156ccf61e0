#include "data/warp.h"

#include <ATen/ATen.h>

#include <numbers>

namespace flashcaps::data {
namespace {

constexpr double kDegree = std::numbers::pi / 180;

// The 2×3 matrix that takes a result's (x, y, 1) to its source, in pixels from the centre.
std::array<double, 6> source_matrix(Warp warp, double strength, double side, const Random& random) {
  const double angle = strength * kDegree * (random.below(2) == 0 ? 1 : -1);
  if (warp == Warp::kRotate) return {std::cos(angle), -std::sin(angle), 0, std::sin(angle), std::cos(angle), 0};
  if (warp == Warp::kShear) return {1, std::tan(angle), 0, 0, 1, 0};
  if (warp == Warp::kScale) return {1 / strength, 0, 0, 0, 1 / strength, 0};
  // By whole pixels, so that it does not also blur.
  const double heading = static_cast<double>(random.below(360)) * kDegree;
  return {1, 0, std::round(strength * side * std::cos(heading)), 0, 1, std::round(strength * side * std::sin(heading))};
}

}  // namespace

at::Tensor resampled(const at::Tensor& images, const at::Tensor& maps) {
  constexpr int64_t kBilinear = 0;
  constexpr int64_t kBorder = 1;
  return at::grid_sampler(images, at::affine_grid_generator(maps, images.sizes(), false), kBilinear, kBorder, false);
}

at::Tensor warped(const at::Tensor& images, std::span<const int64_t> rows, Warp warp, double strength,
                  const Random& random) {
  const auto height = static_cast<double>(images.size(2));
  const auto width = static_cast<double>(images.size(3));
  std::vector<double> matrices;
  for (const int64_t row : rows)
    std::ranges::copy(source_matrix(warp, strength, std::min(height, width), random[row]),
                      std::back_inserter(matrices));
  const at::Tensor halves = at::tensor({width / 2, height / 2, 1.0});
  const at::Tensor theta = at::tensor(matrices).view({-1, 2, 3}) * halves / halves.narrow(0, 0, 2).unsqueeze(1);
  return resampled(images, theta.to(images.options()));
}

}  // namespace flashcaps::data
