#pragma once

#include "data/batches.h"

namespace flashcaps::data {

// The images that a run learns from. An image's number is its row; those of `extra` follow the rows of the main split.
struct TrainingSet {
  Subset labelled;
  Subset label_hidden;  // Of the same split, which may have no labels at all.
  Subset extra;         // Of other data.

  int64_t size() const { return labelled.size() + label_hidden.size() + extra.size(); }

  // size() numbers in random order. If `balanced`, each class comes equally often. Scarce labelled images repeat, and
  // the unlabelled ones that make room for them come in other epochs.
  std::vector<int64_t> epoch_order(bool balanced, const Random& random) const;

  // For a Prefetcher: its images are packed. Its `rows` are the numbers.
  Batch load(std::span<const int64_t> numbers, const Preprocessing& preprocessing) const;
  // The same with images of no pixels, for a step that needs only the labels.
  Batch labels_of(std::span<const int64_t> numbers) const;
};

// Keeps the labels of a seeded fraction of each class's images: at least one, unless that is zero.
TrainingSet keep_labels(const Subset& images, double fraction, int64_t seed);

}  // namespace flashcaps::data
