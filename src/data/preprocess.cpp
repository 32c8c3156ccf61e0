#include "data/preprocess.h"

#include <ATen/ATen.h>

#include <set>

namespace flashcaps::data {
namespace {

// The value of white by convention. Arrays of wide types hold 8-bit images as often as deeper ones.
double usual_white(const ImageFacts& image) {
  if (image.depth == Depth::k8Bit) return 255;
  if (image.depth == Depth::kFloat && image.high <= 2) return 1;
  return image.depth == Depth::k16Bit || image.high > 511 ? 65535 : 255;
}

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
  double low = INFINITY;
  double high = -INFINITY;
  for (const int64_t row : training.rows) {
    const ImageFacts& image = training.split->samples[row].facts();
    if (image.depth == Depth::k8Bit) continue;
    depths.insert(image.depth);
    if (image.high != 0) whites.insert(usual_white(image));
    low = std::min<double>(low, image.low);
    high = std::max<double>(high, image.high);
  }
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
  if (image.channels == channels || (is_grey_or_rgb(image.channels) && is_grey_or_rgb(channels))) return;
  throw Error("{} has {} channels, and the model takes {}", name, image.channels, channels);
}

void Preprocessing::require_channels(const Dataset& dataset, const Subset& subset) const {
  for (const int64_t row : subset.rows) {
    const Sample& sample = subset.split->samples[row];
    if (sample.facts().channels != channels) require_channels(sample.facts(), dataset.name_of(sample));
  }
}

at::Tensor Preprocessing::operator()(const Picture& picture) const {
  const auto [black, white] = scale_of(picture.facts, range);
  at::Tensor planes = geometry().fit(picture.pixels).permute({2, 0, 1}).to(at::kFloat);
  if (black != 0) planes = planes - black;
  return centred(with_channels(planes / (white - black), channels), {height, width});
}

Preprocessing preprocessing_for(const Subset& training, const Geometry& geometry) {
  std::map<int64_t, int64_t> counts;
  for (const int64_t row : training.rows) ++counts[training.split->samples[row].facts().channels];
  const int64_t commonest = std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
  return {commonest == 1 && counts.contains(3) ? 3 : commonest, geometry.size.height, geometry.size.width,
          geometry.resize, measure_range(training)};
}

void RangeWatch::add(const ImageFacts& image) {
  if (image.depth == Depth::k8Bit) return;
  const auto [black, white] = scale_of(image, range_);
  low_ = std::min(low_, (image.low - black) / (white - black));
  high_ = std::max(high_, (image.high - black) / (white - black));
}

void RangeWatch::report() const {
  if (!(high_ > low_) || (low_ >= -0.5 && high_ <= 1.5 && high_ - low_ > 1.0 / 12)) return;
  warn(fmt::format(
      "these images span {:.3g} to {:.3g} where the model's training images span 0 to 1; check their depth and units",
      low_, high_));
}

}  // namespace flashcaps::data
