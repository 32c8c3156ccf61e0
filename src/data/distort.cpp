#include "data/distort.h"

#include <ATen/ATen.h>

#include "data/warp.h"
#include "ops/support.h"

namespace flashcaps::data {
namespace {

// [B,values]: what `draw_one` makes of each image's draw.
template <class DrawOne>
at::Tensor drawn_for(const at::Tensor& images, std::span<const Random> draws, const DrawOne& draw_one) {
  std::vector<double> values;
  for (const Random& draw : draws) std::ranges::copy(draw_one(draw), std::back_inserter(values));
  return ops::upload(at::tensor(values).to(images.scalar_type()), images.device()).view({std::ssize(draws), -1});
}

at::Tensor enlarged_parts(const at::Tensor& images, std::span<const Random> draws, bool may_mirror) {
  constexpr double kLeastArea = 0.2;
  constexpr double kMostStretch = 4.0 / 3;
  const at::Tensor maps = drawn_for(images, draws, [&](const Random& draw) {
    const double side = std::sqrt(draw["area"].between(kLeastArea, 1));
    const double stretch = std::pow(kMostStretch, draw["stretch"].between(-0.5, 0.5));
    const double width = std::min(1.0, side * stretch);
    const double height = std::min(1.0, side / stretch);
    const double sense = may_mirror && draw["mirror"].below(2) == 1 ? -1 : 1;
    return std::array{sense * width, 0.0,    draw["x"].between(width - 1, 1 - width),
                      0.0,           height, draw["y"].between(height - 1, 1 - height)};
  });
  return resampled(images, maps.view({-1, 2, 3}));
}

// Without this, the views of an image would be matched by their colours alone.
at::Tensor recoloured(const at::Tensor& images, std::span<const Random> draws) {
  constexpr double kMostChange = 0.4;
  constexpr double kMostHueTurn = 0.2 * std::numbers::pi;
  constexpr int64_t kOneGreyIn = 5;
  const std::vector<at::Tensor> drawn =
      drawn_for(images, draws,
                [&](const Random& draw) {
                  const auto factor = [&](const char* of) {
                    return draw[of].between(1 - kMostChange, 1 + kMostChange);
                  };
                  const double saturation = draw["grey"].below(kOneGreyIn) == 0 ? 0 : factor("saturation");
                  const double turn = draw["hue"].between(-kMostHueTurn, kMostHueTurn);
                  return std::array{factor("brightness"), factor("contrast"), saturation * std::cos(turn),
                                    saturation * std::sin(turn) / std::numbers::sqrt3};
                })
          .view({-1, 4, 1, 1})
          .split(1, 1);
  at::Tensor x = images;
  if (images.size(1) == 3) {
    // Rodrigues' rotation of each colour about the axis of the greys.
    const at::Tensor grey = x.mean(1, true);
    x = grey + drawn[2] * (x - grey) + drawn[3] * (x.roll(1, 1) - x.roll(-1, 1));
  }
  return (drawn[0] * at::lerp(x.mean({1, 2, 3}, true), x, drawn[1])).clamp(0, 1);
}

}  // namespace

at::Tensor distorted(const at::Tensor& images, std::span<const Random> draws, bool may_mirror) {
  return recoloured(enlarged_parts(images, draws, may_mirror), draws);
}

}  // namespace flashcaps::data
