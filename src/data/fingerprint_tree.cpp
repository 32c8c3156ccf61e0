#include "data/fingerprint_tree.h"

#include <algorithm>
#include <queue>

namespace flashcaps::data {
namespace {

using Point = FingerprintTree::Point;

constexpr size_t kLeafSize = 16;

float squared_distance(const float* first, const float* second) {
  constexpr size_t kAxes = std::tuple_size_v<Point>;
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t axis = 0; axis < kAxes; ++axis) sum += (first[axis] - second[axis]) * (first[axis] - second[axis]);
  return sum;
}

}  // namespace

Point FingerprintTree::point_of(const Fingerprint& fingerprint) {
  Point point;
  std::ranges::copy(fingerprint, point.begin());
  return point;
}

FingerprintTree::FingerprintTree(const std::vector<Point>& points) : cuts_(points.size()) {
  items_.reserve(points.size());
  for (const Point& point : points) items_.push_back({point, std::ssize(items_)});
  build(0, items_.size());
}

void FingerprintTree::build(size_t begin, size_t end) {
  if (end - begin <= kLeafSize) return;
  constexpr size_t kSampleSize = 32;
  Point spread{};
  const size_t step = 1 + (end - begin) / kSampleSize;
  for (size_t at = begin + step; at < end; at += step) {
    for (size_t axis = 0; axis < spread.size(); ++axis)
      spread[axis] += std::abs(items_[at].point[axis] - items_[at - step].point[axis]);
  }
  const size_t axis = std::ranges::max_element(spread) - spread.begin();
  const size_t middle = (begin + end) / 2;
  std::nth_element(items_.data() + begin, items_.data() + middle, items_.data() + end,
                   [&](const Item& one, const Item& other) { return one.point[axis] < other.point[axis]; });
  cuts_[middle] = {axis, items_[middle].point[axis]};
  build(begin, middle);
  build(middle, end);
}

std::vector<FingerprintTree::Neighbor> FingerprintTree::nearest(const Point& query, float radius, size_t count,
                                                                size_t leaves) const {
  // Distances are squared until the end. A node's is about that to its cell.
  using Node = std::tuple<float, size_t, size_t>;
  std::priority_queue<Node, std::vector<Node>, std::greater<>> nodes;
  nodes.emplace(0, 0, items_.size());
  std::vector<Neighbor> found;  // A heap, with the farthest on top.
  float reach = radius * radius;
  for (size_t leaf = 0; leaf < leaves && !nodes.empty() && std::get<0>(nodes.top()) <= reach; ++leaf) {
    auto [bound, begin, end] = nodes.top();
    nodes.pop();
    while (end - begin > kLeafSize) {
      const size_t middle = (begin + end) / 2;
      const float beyond = query[cuts_[middle].axis] - cuts_[middle].value;
      const float other_side = bound + beyond * beyond;
      if (other_side <= reach) nodes.emplace(other_side, beyond < 0 ? middle : begin, beyond < 0 ? end : middle);
      (beyond < 0 ? end : begin) = middle;
    }
    for (size_t at = begin; at < end; ++at) {
      const Neighbor neighbor{squared_distance(query.data(), items_[at].point.data()), items_[at].position};
      if (neighbor.distance > reach) continue;
      found.push_back(neighbor);
      std::ranges::push_heap(found);
      if (found.size() > count) found.erase(std::ranges::pop_heap(found) - 1);
      if (found.size() == count) reach = found.front().distance;
    }
  }
  std::ranges::sort_heap(found);
  for (Neighbor& neighbor : found) neighbor.distance = std::sqrt(neighbor.distance);
  return found;
}

}  // namespace flashcaps::data
