#pragma once

#include <span>

#include "data/dataset.h"

namespace flashcaps::data {

// How much a model, or one that it started from, has had of an image. Model files store these numbers.
enum class PriorUse : uint8_t {
  kNone,
  kTested,       // It is held out for testing.
  kChose,        // It chose an epoch or a threshold.
  kMayBeLearnt,  // The model has since been trained in the user's own loop, on images that we cannot know.
  kLearnt,
};

inline bool can_be_held_out(PriorUse prior_use) { return prior_use < PriorUse::kMayBeLearnt; }

// How a run divides its training split.
struct SplitRule {
  int64_t seed = 0;
  double val_fraction = 0;
  double test_fraction = 0;
  std::optional<Fold> fold;  // Held out in place of test_fraction.
  // Empty, or by row: the number of the fold that has held the image out already, or 0.
  std::span<const int64_t> started_folds;
};

struct Partition {
  Subset train;
  Subset val;
  Subset test;
};

// Equal for images that go to one split together.
int64_t unit_key(const Sample& sample, std::span<const int64_t> copy_sets);

// Stratified, and a group stays together, as do the copies of an image without one. The fractions leave every class an
// image for training. The folds of one seed hold each image exactly once.
// Images are ranked by their keys, so new ones move an old one to another side only if it lay at the edge of its own.
// No image is held out that the run's first weights have learnt from, so the parts may be smaller than asked.
// `copy_sets` and `prior_uses` are by the samples' numbers.
Partition divide(const Subset& images, const SplitRule& rule, std::span<const int64_t> copy_sets,
                 std::span<const PriorUse> prior_uses);

// What the partition uses each image of `split` for.
std::vector<Role> roles_in(const Split& split, const Partition& partition);

// A seeded sample of at most `limit` images, in their order. A limit of 0 keeps all.
Subset sample(Subset subset, int64_t limit, int64_t seed);
// The same, in which each class has its share, and has an image if there is room.
Subset stratified_sample(Subset subset, int64_t limit, int64_t seed);

}  // namespace flashcaps::data
