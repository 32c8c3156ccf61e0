#include "data/preprocess.h"

#include <ATen/ATen.h>

#include <set>

#include "data/splits.h"

namespace flashcaps::data {
namespace {

// Outliers stop a whole range beyond black and white, where they stand out but swamp nothing.
constexpr double kLeastValue = -1;
constexpr double kMostValue = 2;

struct Scale {
  double black;
  double white;
};

Scale scale_of(const ImageFacts& image, const std::vector<double>& range) {
  return range.empty() || image.depth == Depth::k8Bit ? Scale{0, usual_white(image)} : Scale{range[0], range[1]};
}

// None if convention serves: that is, if the deep images agree on white and come near it. It does not for twelve bits
// stored in sixteen, or for physical units.
std::vector<double> measure_range(const Subset& training) {
  std::set<Depth> depths;
  std::set<double> whites;
  std::vector<ValueRange> ranges;
  for (const int64_t row : training.rows) {
    const ImageFacts& image = training.split->samples[row].facts();
    if (image.depth == Depth::k8Bit) continue;
    depths.insert(image.depth);
    if (image.values.all.high > 0) whites.insert(usual_white(image));
    ranges.push_back(image.values);
  }
  if (ranges.empty()) return {};
  const auto [low, high] = common_range(ranges);
  const bool conventional = whites.size() == 1 && low >= 0 && high <= *whites.begin() && high > *whites.begin() / 4;
  // 16-bit files beside floating-point ones share no scale.
  const bool mixed = depths.contains(Depth::k16Bit) && depths.contains(Depth::kFloat);
  if (conventional || mixed || !(high > low)) return {};
  return {low, high};
}

at::Tensor with_channels(const at::Tensor& planes, int64_t channels) {
  if (planes.size(0) == channels) return planes;
  if (channels == 3) return planes.expand({3, -1, -1});
  // Rec. 601 luma, written so that three equal channels give exactly their value.
  const at::Tensor green = planes.narrow(0, 1, 1);
  return green + 0.299 * (planes.narrow(0, 0, 1) - green) + 0.114 * (planes.narrow(0, 2, 1) - green);
}

}  // namespace

void Preprocessing::require_channels(const ImageFacts& image, const std::string& name) const {
  if (takes_channels(image.channels)) return;
  throw Error("{} has {} channels, and the model takes {}", name, image.channels, channels);
}

void Preprocessing::require_channels(const Dataset& dataset, const Subset& subset) const {
  for (const int64_t row : subset.rows) {
    const Sample& sample = subset.split->samples[row];
    if (sample.facts().channels != channels) require_channels(sample.facts(), dataset.name_of(sample));
  }
}

at::Tensor Preprocessing::operator()(const Picture& picture) const {
  if (picture.facts.is_signal())
    return at::constant_pad_nd(picture.pixels.permute({2, 0, 1}), {0, width - picture.pixels.size(1)});
  const auto [black, white] = scale_of(picture.facts, range);
  at::Tensor planes = geometry().fit(picture.pixels).permute({2, 0, 1}).to(at::kFloat);
  if (black != 0) planes = planes - black;
  planes = planes / (white - black);
  if (picture.facts.depth != Depth::k8Bit) planes.clamp_(kLeastValue, kMostValue);
  return centred(with_channels(planes, channels), {height, width});
}

Preprocessing preprocessing_for(const Subset& training, const Geometry& geometry) {
  std::map<int64_t, int64_t> counts;
  for (const int64_t row : training.rows) ++counts[training.split->samples[row].facts().channels];
  const int64_t commonest = std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
  if (geometry.size.height == 1) return {commonest, 1, geometry.size.width, geometry.resize};
  return {commonest == 1 && counts.contains(3) ? 3 : commonest, geometry.size.height, geometry.size.width,
          geometry.resize, measure_range(training)};
}

bool has_deep_images(const Subset& images) {
  return std::ranges::any_of(images.rows, [&](int64_t row) {
    const ImageFacts& image = images.split->samples[row].facts();
    return image.depth != Depth::k8Bit && !image.is_signal();
  });
}

bool suits_most_pixels(const std::vector<double>& range, const Subset& images) {
  constexpr int64_t kSampleSize = 512;
  double inside = 0;  // Less those outside.
  for (const int64_t row : sample(images, kSampleSize, 0).rows) {
    const Picture picture = images.split->picture(row);
    if (picture.facts.depth == Depth::k8Bit) continue;
    const auto [black, white] = scale_of(picture.facts, range);
    const at::Tensor values = picture.pixels.to(at::kDouble);
    inside += 2 * ((values >= black) & (values <= white)).mean(at::kDouble).item<double>() - 1;
  }
  return inside >= 0;
}

void RangeWatch::add(const ImageFacts& image) {
  if (image.depth == Depth::k8Bit || image.is_signal()) return;
  const auto [black, white] = scale_of(image, range_);
  low_ = std::min(low_, (image.values.bulk.low - black) / (white - black));
  high_ = std::max(high_, (image.values.bulk.high - black) / (white - black));
}

void RangeWatch::report() const {
  if (!(high_ > low_) || (low_ >= -0.5 && high_ <= 1.5 && high_ - low_ > 1.0 / 12)) return;
  warn(fmt::format(
      "these images span {:.3g} to {:.3g} where the model's training images span 0 to 1; check their depth and units",
      low_, high_));
}

}  // namespace flashcaps::data
