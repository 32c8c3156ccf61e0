// What `eval` can ask of a model beyond its accuracy.
#pragma once

#include "eval/scores.h"
#include "store/classifier.h"

namespace flashcaps::eval {

// Images to score, with each class of their data as a class of the model.
struct Subject {
  const store::Classifier& classifier;
  std::vector<data::Subset> subsets;
  std::vector<int64_t> class_map;
  int64_t batch_size;
  at::Device device;
};

// Stacks each image above a seeded one of another class, and asks whether the two best scores name both.
PairScores score_pairs(const Subject& subject);

// The accuracy on warped images, for each kind and strength.
std::vector<WarpScore> score_robustness(const Subject& subject);

// How many parents carry mass, for each layer that routes matrix capsules.
std::vector<CarryingParents> count_carrying_parents(const Subject& subject);

}  // namespace flashcaps::eval
