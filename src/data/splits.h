#pragma once

#include "data/dataset.h"

namespace flashcaps::data {

// How a run divided its training split. Models store it and recompute the division, so its result must never change.
struct SplitRule {
  int64_t seed = 0;
  double val_fraction = 0;
  double test_fraction = 0;
  int64_t limit = 0;  // 0 keeps all images.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SplitRule, seed, val_fraction, test_fraction, limit)

struct Division {
  Subset train;
  Subset val;
  Subset test;
};

// Stratified. The fractions are of all images that the limit keeps, and every class keeps one image for training.
Division divide(const Split& split, const SplitRule& rule);

// A seeded sample of at most `limit` images, in their order.
Subset sample(Subset subset, int64_t limit, int64_t seed);

}  // namespace flashcaps::data
