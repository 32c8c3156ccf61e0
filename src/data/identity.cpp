#include "data/identity.h"

#include <ATen/ATen.h>

#include <numbers>

#include "base/hash.h"

namespace flashcaps::data {
namespace {

// [kFingerprintSide,side × weights.size()]: the waves at the pixels' centres, times each band's weight.
std::vector<float> cosine_waves(int64_t side, const std::vector<float>& weights) {
  std::vector<float> waves;
  const auto length = static_cast<double>(side);
  for (int64_t wave = 0; wave < kFingerprintSide; ++wave) {
    for (int64_t at = 0; at < side; ++at) {
      const double angle = std::numbers::pi * static_cast<double>(wave * (2 * at + 1)) / (2 * length);
      const double value = std::cos(angle) * (wave == 0 ? 1 : std::numbers::sqrt2) / length;
      for (const float weight : weights) waves.push_back(static_cast<float>(weight * value));
    }
  }
  return waves;
}

}  // namespace

Fingerprint fingerprint_of(const Picture& picture) {
  constexpr double kLargestHalf = 65'504;
  if (picture.facts.is_signal()) return {};
  const int64_t height = picture.pixels.size(0);
  const int64_t bands = picture.pixels.size(2);
  at::Tensor rows = picture.pixels.to(at::kFloat).reshape({height, -1});
  if (const auto [low, high] = picture.facts.values.bulk; picture.facts.depth != Depth::k8Bit)
    rows = rows.clamp(low, high);
  const std::vector<float> brightness =
      bands == 3 ? std::vector{0.299F, 0.587F, 0.114F} : std::vector(bands, 1 / static_cast<float>(bands));
  std::vector<float> down = cosine_waves(height, {1});
  std::vector<float> across = cosine_waves(picture.pixels.size(1), brightness);
  const at::Tensor coefficients = at::from_blob(down.data(), {kFingerprintSide, height})
                                      .mm(rows)
                                      .mm(at::from_blob(across.data(), {kFingerprintSide, rows.size(1)}).t());
  Fingerprint fingerprint;
  for (size_t at = 0; at < fingerprint.size(); ++at) {
    const double value = coefficients.const_data_ptr<float>()[at] / usual_white(picture.facts);
    fingerprint[at] = static_cast<float>(std::fmin(std::fmax(value, -kLargestHalf), kLargestHalf));
  }
  return fingerprint;
}

uint32_t hash_of_name(std::string_view name) {
  name.remove_prefix(name.rfind('/') + 1);
  const size_t index = name.ends_with(']') ? name.rfind('[') : std::string_view::npos;
  return hash_bytes(index != std::string_view::npos ? name.substr(index) : name.substr(0, name.rfind('.'))) | 1;
}

}  // namespace flashcaps::data
