// How a run stands to the model that it starts from: whether it has the same classes, and how far it may move from it.
#pragma once

#include "store/weights.h"

namespace flashcaps::train {

struct Kinship {
  bool same_classes = false;
  // If so, from 0 to 1: what multiplies the learning rate of the transferred layers.
  std::optional<double> pace;
  // If the run has all of the model's classes and more: the position of each of those among the run's.
  std::vector<int64_t> joined_classes;
};

// Where there are no images to tell by.
inline Kinship kinship_by_names(const store::Weights& weights, const store::Classifier& classifier) {
  return {weights.model && weights.model->classes() == classifier.classes()};
}

// `classifier` is the run's own, with its provenance, and `labelled` the images that it learns from.
Kinship kinship_of(const store::Weights& weights, const store::Classifier& classifier, const data::Subset& labelled,
                   bool shares_images);

}  // namespace flashcaps::train
