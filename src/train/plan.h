#pragma once

#include "data/training_set.h"
#include "train/cross_fit.h"
#include "train/kept_features.h"
#include "train/start.h"
#include "train/transfer.h"

namespace flashcaps::train {

// What a run trains on, and the model that fits it, still unallocated. The data set must outlive it.
struct Plan {
  data::Partition partition;   // `val` may be the data's own split; `test` is only what this run held out.
  data::TrainingSet training;  // `partition.train`, with or without labels, and any unlabelled data.
  store::Classifier classifier;
  int64_t batch_size;  // Over all ranks.
  Transfer transfer;
  KeptFeatures kept_features;
  ProcessGroup ranks;
  std::shared_ptr<const data::Dataset> unlabelled;  // What `training.extra` points into.
  std::optional<CrossFolds> cross_folds;            // If the head is cross-fitted.

  bool is_cross_validated() const { return cross_folds && cross_folds->count > 0 && partition.val.size() == 0; }
  int64_t rank_batch_size() const { return (batch_size + ranks.size() - 1) / ranks.size(); }
  int64_t steps_per_epoch() const { return (training.size() + batch_size - 1) / batch_size; }
};

// Throws if the data cannot be trained on. A run that goes on gives its last model as `checkpoint`.
Plan make_plan(const Start& start, const config::Options& options, const ProcessGroup& ranks = {},
               const store::Classifier* checkpoint = nullptr);

// About how much memory training takes.
struct StepBytes {
  double weights;
  double batch;

  double total() const { return weights + batch; }
};
StepBytes step_bytes(const Plan& plan);
// Throws if that would not fit on the device.
void require_memory(const Plan& plan, at::Device device);

// Gives the plan's model its first weights: those transferred, and others from the seed.
const nn::Parameters& initialise(Plan& plan, int64_t seed, at::Device device);

data::Augmentation augmentation(const config::Options& options, const data::Preprocessing& input);

// Whether this step can take the backbone's features from those that are kept.
bool keeps_features(const Plan& plan, const config::Options& options, int64_t step);
// Computes or finds them, for the model's present weights.
void keep_features(Plan& plan, const config::Options& options, at::Device device);

}  // namespace flashcaps::train
