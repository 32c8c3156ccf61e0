// Finds the images whose coarse look is nearest to another's.
#pragma once

#include <span>

#include "data/fingerprint_tree.h"

namespace flashcaps::data {

// Which differences between two fingerprints count.
enum class Likeness : uint8_t {
  kAsSaved,  // All of them.
  kAltered,  // Not those of mirroring or of quarter turns, nor those of brightness and contrast.
};

// The standard deviation of the blurred image.
float contrast_of(const Fingerprint& fingerprint);

class LookAlikes {
 public:
  using Neighbors = std::vector<FingerprintTree::Neighbor>;

  LookAlikes(std::span<const Identity* const> images, Likeness likeness);

  // Up to `count` images within `radius`, nearest first. Distances count in units of the query's contrast.
  Neighbors nearest(const Identity& query, float radius, size_t count) const;

 private:
  Likeness likeness_;
  size_t size_;
  FingerprintTree tree_;
};

}  // namespace flashcaps::data
