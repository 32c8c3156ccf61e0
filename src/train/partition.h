// Which images a run learns from, validates on and tests on, such that no score is of images that it has learnt from.
#pragma once

#include "config/options.h"
#include "store/provenance.h"

namespace flashcaps::train {

struct RunImages {
  data::Partition partition;  // `val` may be of the data's own split; `test` is only what this run held out.
  store::Provenance provenance;
  bool shares_images = false;  // With its ancestors.
};

// The data's own splits come before those that the settings ask for. `ancestors` are those of the first weights,
// and `started_folds` is as in data::SplitRule.
RunImages split_anew(const data::Dataset& dataset, const config::Options& options, const store::Provenance& ancestors,
                     std::span<const int64_t> started_folds);

// As a checkpoint has them, whatever the rules have since become. Throws if the data has changed.
RunImages split_as_stored(const data::Dataset& dataset, const config::Options& options,
                          const store::Provenance& stored);

// A single fold is for testing, unless the data has a test split of its own.
bool fold_validates(const data::Dataset& dataset, const config::Options& options);

}  // namespace flashcaps::train
