#include "data/picture.h"

#include <ATen/ATen.h>

#include "base/hash.h"

namespace flashcaps::data {
namespace {

// The largest size within `bounds` that has the proportions of `shape`.
ImageSize fit_inside(const ImageSize& shape, const ImageSize& bounds) {
  const auto scaled = [](int64_t side, int64_t to, int64_t from) {
    return std::max<int64_t>(1, (side * to + from / 2) / from);
  };
  if (shape.height * bounds.width >= shape.width * bounds.height) {
    return {bounds.height, scaled(shape.width, bounds.height, shape.height)};
  }
  return {scaled(shape.height, bounds.width, shape.width), bounds.width};
}

// Some formats store grey so. Unlike at::equal, this stops at the first colour. values [H,W,C], contiguous
bool has_three_equal_channels(const at::Tensor& values) {
  if (values.size(2) != 3) return false;
  const float* pixel = values.const_data_ptr<float>();
  const float* end = pixel + values.numel();
  while (pixel != end && pixel[0] == pixel[1] && pixel[1] == pixel[2]) pixel += 3;
  return pixel == end;
}

uint64_t digest_of(const at::Tensor& values) {
  const at::Tensor distinct = has_three_equal_channels(values) ? values.select(2, 0).contiguous() : values;
  return hash_bytes(bytes_of(distinct.const_data_ptr<float>(), distinct.numel()), values.size(1));
}

// Floats that are bytes over 255, as torchvision gives them, count as those bytes.
std::optional<uint64_t> digest_as_bytes(const at::Tensor& values, float high) {
  if (high > 1 || high < 1.F / UINT8_MAX) return std::nullopt;
  const at::Tensor scaled = values * UINT8_MAX;
  const at::Tensor whole = scaled.round();
  return (scaled - whole).abs().max().item<float>() < 1e-3F ? std::optional(digest_of(whole)) : std::nullopt;
}

Depth depth_for(at::ScalarType type, float low, float high) {
  if (type == at::kByte) return Depth::k8Bit;
  if (type == at::kUInt16) return Depth::k16Bit;
  return at::isFloatingType(type) || std::max(-low, high) > 1e9 ? Depth::kFloat : Depth::kInteger;
}

}  // namespace

at::ScalarType scalar_type(Depth depth) {
  return std::array{at::kByte, at::kUInt16, at::kInt, at::kFloat, at::kFloat}.at(static_cast<size_t>(depth));
}

at::Tensor at_depth(const at::Tensor& pixels, Depth depth) {
  return pixels.scalar_type() == at::kBool ? pixels.to(at::kByte) * 255 : pixels.to(scalar_type(depth));
}

// Arrays of wide types hold 8-bit images as often as deeper ones.
double usual_white(const ImageFacts& image) {
  constexpr float kMostOfEightBits = 511;
  if (image.depth == Depth::k8Bit) return 255;
  // A faint image with a few white pixels still has eight bits; one with a pixel of 9999 does not have sixteen.
  const float high = image.values.all.high <= kMostOfEightBits ? image.values.all.high : image.values.bulk.high;
  if (image.depth == Depth::kFloat && high <= 2) return 1;
  return image.depth == Depth::k16Bit || high > kMostOfEightBits ? 65535 : 255;
}

Picture to_picture(const io::Image& image, const std::string& name) {
  const at::Tensor pixels =
      image.pixels.scalar_type() == at::kBool ? at_depth(image.pixels, Depth::k8Bit) : image.pixels;
  const at::Tensor values = pixels.to(at::kFloat).contiguous();
  const auto [least, most] = at::aminmax(values);
  const auto low = least.item<float>();
  const auto high = most.item<float>();
  if (!std::isfinite(low) || !std::isfinite(high))
    throw Error("{} holds NaN or infinite values; replace them with numbers", name);
  const Depth depth = image.is_signal ? Depth::kSignal : depth_for(pixels.scalar_type(), low, high);
  const uint64_t digest = digest_of(values);
  const ImageFacts facts{
      digest,
      image.file_digest.value_or(depth == Depth::kFloat ? digest_as_bytes(values, high).value_or(digest) : digest),
      {{low, high}, depth == Depth::k8Bit || image.is_signal ? Interval{low, high} : bulk_of(values)},
      static_cast<uint16_t>(image.full_size.height),
      static_cast<uint16_t>(image.full_size.width),
      static_cast<uint16_t>(pixels.size(2)),
      depth,
      image.alpha};
  return {at_depth(pixels, facts.depth), facts};
}

at::Tensor Geometry::fit(const at::Tensor& pixels) const {
  const ImageSize given{pixels.size(0), pixels.size(1)};
  const ImageSize wanted = resize == "pad" ? fit_inside(given, size) : size;
  if (given == wanted || size.height == 1) return pixels;
  at::Tensor planes = pixels.unsqueeze(0).permute({0, 3, 1, 2}).to(at::kFloat);
  if (resize == "crop") planes = centred(planes, fit_inside(size, given));
  // Pillow's bilinear filter, which averages when it shrinks.
  planes = at::_upsample_bilinear2d_aa(planes, {wanted.height, wanted.width}, false);
  if (!pixels.is_floating_point()) planes.round_();
  return planes[0].permute({1, 2, 0}).to(pixels.scalar_type()).contiguous();
}

bool would_squeeze(const ImageSize& image, const ImageSize& input) {
  constexpr int64_t kMostSqueeze = 10;
  const auto [less, more] = std::minmax({image.height * input.width, image.width * input.height});
  return more >= kMostSqueeze * less && std::max(image.height, image.width) > kLargestKeptSide;
}

at::Tensor centred(const at::Tensor& planes, const ImageSize& size) {
  const int64_t rows = size.height - planes.size(-2);
  const int64_t columns = size.width - planes.size(-1);
  if (rows == 0 && columns == 0) return planes;
  return at::constant_pad_nd(planes, {columns / 2, columns - columns / 2, rows / 2, rows - rows / 2});
}

}  // namespace flashcaps::data
