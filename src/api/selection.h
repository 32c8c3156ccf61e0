// Which images of a data set a command takes.
#pragma once

#include "train/provenance.h"

namespace flashcaps::api {

struct Selection {
  std::string split;
  std::vector<data::Subset> subsets;
  data::Subset training;  // What the split "train" would give; empty if there is none.
};

// `split` is "all", one of the data's own, or one that the model's run made; by default the test or held-out images.
// A `limit` above zero takes a seeded sample.
Selection select_images(const data::Dataset& dataset, const train::Provenance& provenance,
                        const std::optional<std::string>& split, int64_t limit);

// What `split` may be, besides "all".
std::vector<std::string> splits_of(const data::Dataset& dataset, const train::Provenance& provenance);

// Each class of the data as one of a model's `classes`, by name. Only those that occur in `subsets` need to be known.
std::vector<int64_t> match_classes(const data::Dataset& dataset, const std::vector<data::Subset>& subsets,
                                   const std::vector<std::string>& classes);

}  // namespace flashcaps::api
