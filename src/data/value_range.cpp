#include "data/value_range.h"

#include <ATen/ATen.h>

#include <algorithm>

namespace flashcaps::data {
namespace {

// A value is far from others at this many times their span.
constexpr double kFar = 2;
// The black around an object, or the white of a saturated one, is often further than that, and is no outlier.
constexpr double kVeryFar = 10;

// It reorders the values.
double quantile(std::vector<float>& values, double share) {
  const auto at = values.begin() + std::llround(share * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, at);
  return *at;
}

Interval bulk_of_band(std::span<const float> band) {
  constexpr double kTail = 0.01;
  const auto [least, most] = std::ranges::minmax(band);
  // A mark for "no data" is the least or the greatest value, and may cover any fraction of the image.
  std::vector<float> inner;
  std::ranges::copy_if(band, std::back_inserter(inner), [&](float value) { return value != least && value != most; });
  if (inner.empty()) return {least, most};
  const double low = quantile(inner, kTail);
  const double high = quantile(inner, 1 - kTail);
  if (low == high) return {least, most};
  const auto is_within = [&](float value, double spans) {
    return std::max(low - value, value - high) <= spans * (high - low);
  };
  std::erase_if(inner, [&](float value) { return !is_within(value, kFar); });
  for (const float end : {least, most}) {
    const bool is_common =
        static_cast<double>(std::ranges::count(band, end)) > kTail * static_cast<double>(band.size());
    if (is_within(end, is_common && end >= 0 ? kVeryFar : kFar)) inner.push_back(end);
  }
  const auto [bulk_low, bulk_high] = std::ranges::minmax(inner);
  return {bulk_low, bulk_high};
}

// One end of each image's values. Extremes that most images have, each of another size, are what the images are of,
// as stars are; so they count.
std::vector<float> ends_of(std::span<const ValueRange> images, float Interval::* end) {
  std::vector<float> bulks;
  std::vector<float> extremes;
  std::vector<float> outliers;
  for (const ValueRange& image : images) {
    bulks.push_back(image.bulk.*end);
    extremes.push_back(image.all.*end);
    if (extremes.back() != bulks.back()) outliers.push_back(std::abs(extremes.back()));
  }
  const bool are_signal =
      2 * outliers.size() > images.size() && quantile(outliers, 0.1) < 0.9 * quantile(outliers, 0.9);
  return are_signal ? extremes : bulks;
}

}  // namespace

Interval bulk_of(const at::Tensor& values) {
  const at::Tensor bands = values.permute({2, 0, 1}).contiguous();
  const size_t size = values.size(0) * values.size(1);
  Interval all{INFINITY, -INFINITY};
  for (int64_t band = 0; band < values.size(2); ++band) {
    const auto [low, high] = bulk_of_band({bands.const_data_ptr<float>() + band * size, size});
    all = {std::min(all.low, low), std::max(all.high, high)};
  }
  return all;
}

Interval common_range(std::span<const ValueRange> images) {
  constexpr double kTail = 0.05;
  // An image of one value may be all "no data".
  std::vector<ValueRange> varied;
  std::ranges::copy_if(images, std::back_inserter(varied),
                       [](const ValueRange& image) { return image.all.low < image.all.high; });
  if (!varied.empty()) images = varied;
  std::vector<float> lows = ends_of(images, &Interval::low);
  std::vector<float> highs = ends_of(images, &Interval::high);
  const double low = quantile(lows, kTail);
  const double high = quantile(highs, 1 - kTail);
  std::erase_if(lows, [&](float value) { return value < low - kVeryFar * (high - low); });
  std::erase_if(highs, [&](float value) { return value > high + kVeryFar * (high - low); });
  return {std::ranges::min(lows), std::ranges::max(highs)};
}

}  // namespace flashcaps::data
