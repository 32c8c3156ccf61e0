// A k-d tree, so that finding an image's look-alikes takes about as long among a million images as among a thousand.
#pragma once

#include "data/identity.h"

namespace flashcaps::data {

class FingerprintTree {
 public:
  using Point = std::array<float, std::tuple_size_v<Fingerprint>>;
  static Point point_of(const Fingerprint& fingerprint);

  struct Neighbor {
    float distance;
    int64_t position;  // Among the points given.
    auto operator<=>(const Neighbor&) const = default;
  };

  explicit FingerprintTree(const std::vector<Point>& points);

  // Up to `count` points within `radius`, nearest first. It tries only the `leaves` likeliest leaves of a dozen
  // points or so, which all but always include any that is far nearer than the rest.
  std::vector<Neighbor> nearest(const Point& query, float radius, size_t count, size_t leaves) const;

 private:
  struct Item {
    Point point;
    int64_t position;
  };
  struct Cut {
    size_t axis;
    float value;
  };

  void build(size_t begin, size_t end);

  // A node is a range of the items. It is cut at its middle, by which its Cut is found.
  std::vector<Item> items_;
  std::vector<Cut> cuts_;
};

}  // namespace flashcaps::data
