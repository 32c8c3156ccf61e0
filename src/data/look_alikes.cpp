#include "data/look_alikes.h"

#include <algorithm>
#include <cmath>

namespace flashcaps::data {
namespace {

using Point = FingerprintTree::Point;

// The first wave along each axis. They tell which way round an image is.
constexpr size_t kWaveAcross = 1;
constexpr size_t kWaveDown = kFingerprintSide;

// What is left of the waves of a blank image is rounding.
bool is_blank(const Fingerprint& fingerprint) { return contrast_of(fingerprint) <= 1e-3F * std::abs(fingerprint[0]); }

// Without the mean, and at a contrast of one. A blank image lies far from all others.
Point shape_of(const Fingerprint& fingerprint) {
  if (is_blank(fingerprint)) return {100};
  Point shape = FingerprintTree::point_of(fingerprint);
  shape[0] = 0;
  const float contrast = contrast_of(fingerprint);
  for (float& wave : shape) wave /= contrast;
  return shape;
}

// The eight ways to mirror and turn a square. Swapping the axes swaps their waves, and mirroring an image negates the
// waves that are odd along that axis.
std::array<Point, 8> orientations_of(const Point& point) {
  std::array<Point, 8> all{};
  for (size_t way = 0; way < all.size(); ++way) {
    for (size_t at = 0; at < point.size(); ++at) {
      const size_t down = at / kFingerprintSide;
      const size_t across = at % kFingerprintSide;
      const float wave = point[way / 4 == 1 ? across * kFingerprintSide + down : at];
      all[way][at] = (way % 2 * across + way / 2 % 2 * down) % 2 == 1 ? -wave : wave;
    }
  }
  return all;
}

// The tree holds each image in the one orientation for which this is not negative.
float uprightness(const Point& point) { return std::min(point[kWaveAcross], point[kWaveDown] - point[kWaveAcross]); }

std::vector<Point> points_of(std::span<const Identity* const> images, Likeness likeness) {
  std::vector<Point> points;
  for (const Identity* image : images) {
    if (likeness == Likeness::kAsSaved) {
      points.push_back(FingerprintTree::point_of(image->fingerprint));
    } else {
      points.push_back(std::ranges::max(orientations_of(shape_of(image->fingerprint)), {}, uprightness));
    }
  }
  return points;
}

}  // namespace

float contrast_of(const Fingerprint& fingerprint) {
  float squares = 0;
  for (const float wave : std::span(fingerprint).subspan(1)) squares += wave * wave;
  return std::sqrt(squares);
}

LookAlikes::LookAlikes(std::span<const Identity* const> images, Likeness likeness)
    : likeness_(likeness), size_(images.size()), tree_(points_of(images, likeness)) {}

LookAlikes::Neighbors LookAlikes::nearest(const Identity& query, float radius, size_t count) const {
  constexpr size_t kUsualLeaves = 32;
  const size_t leaves = std::max(kUsualLeaves, count);
  if (likeness_ == Likeness::kAsSaved) {
    const float contrast = contrast_of(query.fingerprint);
    if (contrast == 0) return {};
    Neighbors near = tree_.nearest(FingerprintTree::point_of(query.fingerprint), radius * contrast, count, leaves);
    for (auto& neighbor : near) neighbor.distance /= contrast;
    return near;
  }
  if (is_blank(query.fingerprint)) return {};
  // A copy may lie the other way round in the tree if it was a close call, which is worth a short search. Among
  // few images, searching is so cheap that more calls count as close.
  const float close_call = size_ < 10'000 ? 0.3F : 0.08F;
  Neighbors near;
  for (const Point& turned : orientations_of(shape_of(query.fingerprint))) {
    const float margin = uprightness(turned);
    if (margin < -close_call) continue;
    std::ranges::copy(tree_.nearest(turned, radius, count, margin < 0 ? leaves / 4 : leaves), std::back_inserter(near));
  }
  std::ranges::sort(near, {}, [](const auto& neighbor) { return std::pair(neighbor.position, neighbor.distance); });
  near.erase(std::ranges::unique(near, {}, &FingerprintTree::Neighbor::position).begin(), near.end());
  std::ranges::sort(near);
  near.resize(std::min(count, near.size()));
  return near;
}

}  // namespace flashcaps::data
