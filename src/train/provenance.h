#pragma once

#include "data/splits.h"

namespace flashcaps::train {

// Which images a run had, and what for. They are known by their pixels, so a model still recognises them after they
// are renamed, converted to another layout or joined by others.
struct Provenance {
  std::vector<uint64_t> digests;  // Of the split that it was trained on, in order.
  std::vector<data::Role> roles;

  static Provenance of(const data::Split& split, const data::Division& division);

  // The run's division of `split`, without any images that are new. Nothing unless most of the run's images are there.
  std::optional<data::Division> find_in(const data::Split& split) const;

  // How many of these are identical to a training image.
  int64_t count_trained_on(const data::Subset& subset) const;
};

}  // namespace flashcaps::train
