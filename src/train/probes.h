// What `eval` can ask of a model beyond its accuracy. Each gives JSON for the result.
#pragma once

#include "train/evaluate.h"

namespace flashcaps::train {

// Images to score, with each class of their data as a class of the model.
struct Probe {
  const Classifier& classifier;
  std::vector<data::Subset> subsets;
  std::vector<int64_t> class_map;
  int64_t batch_size;
  at::Device device;
};

// Stacks each image above a seeded one of another class, and asks whether the two best scores name both.
Json score_pairs(const Probe& probe);

// The accuracy on warped images, for each kind and strength.
Json score_robustness(const Probe& probe);

// How many parents carry mass, for each layer that routes matrix capsules.
Json count_carrying_parents(const Probe& probe);

}  // namespace flashcaps::train
