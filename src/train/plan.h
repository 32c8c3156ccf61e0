#pragma once

#include "train/classifier.h"

namespace flashcaps::train {

// What a run trains on, and the model that fits it, still unallocated. The data set must outlive it.
struct Plan {
  data::Division division;  // `val` may be the data's own split; `test` is only what this run held out.
  Classifier classifier;
  int64_t batch_size;

  int64_t steps_per_epoch() const { return (division.train.size() + batch_size - 1) / batch_size; }
};

// How a run with these settings reads its data.
data::LoadOptions load_options(const Settings& settings);

// Throws if the data cannot be trained on, or if training would not fit in memory.
Plan make_plan(const data::Dataset& dataset, const Settings& settings);

}  // namespace flashcaps::train
