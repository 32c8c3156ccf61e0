#pragma once

#include "data/dataset.h"

namespace flashcaps::data {

// How a run divides its training split. A resumed run recomputes the division, so its result must never change.
struct SplitRule {
  int64_t seed = 0;
  double val_fraction = 0;
  double test_fraction = 0;
  int64_t limit = 0;         // 0 keeps all images.
  std::optional<Fold> fold;  // Held out in place of test_fraction.
};

struct Division {
  Subset train;
  Subset val;
  Subset test;
};

// Stratified, and a group stays together, as do the copies of an image. The fractions are of all images that the limit
// keeps, and they leave every class an image for training. The folds of one seed hold each image exactly once.
Division divide(const Split& split, const SplitRule& rule);

// What the division uses each image of `split` for.
std::vector<Role> roles_in(const Split& split, const Division& division);

// A seeded sample of at most `limit` images, in their order.
Subset sample(Subset subset, int64_t limit, int64_t seed);

}  // namespace flashcaps::data
