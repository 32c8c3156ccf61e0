#include "data/tone.h"

#include <ATen/ATen.h>

#include <span>

namespace flashcaps::data {
namespace {

// No larger than the usual models take, so that the answer does not depend on the size at which the cache holds them.
constexpr int64_t kLargestSide = 32;
constexpr size_t kLevels = 48;

struct Spread {
  double count = 0;
  double sum = 0;
  double squares = 0;

  void add(double value) { *this = {count + 1, sum + value, squares + value * value}; }
  // Summed over the values, about their mean.
  double squared_deviations() const { return count > 0 ? squares - sum * sum / count : 0; }
};

// -> [bands,side,side], with white as 1
at::Tensor planes_of(const Picture& picture, int64_t side, bool as_grey) {
  const at::Tensor planes = Geometry{{side, side}, "stretch"}.fit(picture.pixels).permute({2, 0, 1}).to(at::kFloat);
  return ((as_grey ? planes.mean(0, true) : planes) / usual_white(picture.facts)).contiguous();
}

// How far `effect` varies among the pixels at which `cause` has one level. Both are [side,side]. The three bits of
// `way` mirror the second across, mirror it down, and swap its axes.
double variance_within_levels(std::span<const float> cause, std::span<const float> effect, size_t side, size_t way) {
  const auto [low, high] = std::ranges::minmax(cause);
  const float scale = high > low ? (kLevels - 1) / (high - low) : 0;
  std::array<Spread, kLevels> levels;
  for (size_t row = 0; row < side; ++row) {
    const size_t y = (way & 2) != 0 ? side - 1 - row : row;
    for (size_t column = 0; column < side; ++column) {
      const size_t x = (way & 1) != 0 ? side - 1 - column : column;
      const auto level = static_cast<size_t>((cause[row * side + column] - low) * scale);
      levels[level].add(effect[(way & 4) != 0 ? x * side + y : y * side + x]);
    }
  }
  double deviations = 0;
  double freedom = 0;
  for (const Spread& level : levels) {
    deviations += level.squared_deviations();
    freedom += std::max(level.count - 1, 0.0);
  }
  return deviations / freedom;
}

}  // namespace

double unexplained_by_tone(const Picture& one, const Picture& other) {
  const int64_t side =
      std::min({kLargestSide, one.pixels.size(0), one.pixels.size(1), other.pixels.size(0), other.pixels.size(1)});
  const bool as_grey = one.pixels.size(2) != other.pixels.size(2);
  at::Tensor darker = planes_of(one, side, as_grey);
  at::Tensor brighter = planes_of(other, side, as_grey);
  if (darker.sum().item<float>() > brighter.sum().item<float>()) std::swap(darker, brighter);

  double variance = 0;
  std::array<double, 8> unexplained{};  // By orientation.
  for (int64_t band = 0; band < darker.size(0); ++band) {
    const std::span cause(darker.const_data_ptr<float>() + band * side * side, side * side);
    const std::span effect(brighter.const_data_ptr<float>() + band * side * side, side * side);
    Spread all;
    for (const float value : effect) all.add(value);
    variance += all.squared_deviations() / all.count;
    for (size_t way = 0; way < unexplained.size(); ++way)
      unexplained[way] += variance_within_levels(cause, effect, side, way);
  }
  return std::ranges::min(unexplained) / variance;
}

}  // namespace flashcaps::data
