// What a model makes of a run's images: the numbers and pictures of its page.
#pragma once

#include "store/classifier.h"

namespace flashcaps::report {

struct Examined {
  const store::Classifier& classifier;
  const data::Dataset& dataset;
  data::Subset images;
  std::vector<int64_t> class_map;  // Each class of the data as a class of the model; empty if the model has none.
  int64_t batch_size;
  at::Device device;
};

// "count", "examples" and "neighbors"; "variations" with a decoder; "scores", "confusion" and "mistakes" with labels.
Json examine(const Examined& subject);

}  // namespace flashcaps::report
