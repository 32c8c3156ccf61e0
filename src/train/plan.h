#pragma once

#include "data/training_set.h"
#include "train/kept_features.h"
#include "train/process_group.h"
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

  int64_t rank_batch_size() const { return (batch_size + ranks.size() - 1) / ranks.size(); }
  int64_t steps_per_epoch() const { return (training.size() + batch_size - 1) / batch_size; }
};

// A run that goes on from a model finds labels and groups in the paths as that did, if they fit.
void take_patterns(const store::Classifier& model, data::ReadOptions& reading);

// How a run with these settings reads its data.
data::LoadOptions load_options(const config::Options& options, const std::optional<store::Weights>& weights = {});

// The size and fit of a new run's input. Throws if that would squeeze the images unasked.
data::Geometry choose_geometry(const data::Dataset& dataset, const config::Options& options,
                               const std::optional<store::Weights>& weights);

// Throws if the data cannot be trained on. `started_folds` is as in data::SplitRule.
Plan make_plan(const data::Dataset& dataset, const config::Options& options,
               const std::optional<store::Weights>& weights = {}, const ProcessGroup& ranks = {},
               std::span<const int64_t> started_folds = {});

// The plan of a run that goes on from `checkpoint`, its last model. It needs the first `weights` only if that is of
// format 1.
Plan resume_plan(const data::Dataset& dataset, const config::Options& options, const store::Classifier& checkpoint,
                 const std::optional<store::Weights>& weights, const ProcessGroup& ranks);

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

// Adds the training images of other data, without their labels. The data set must outlive the plan.
void add_unlabelled(Plan& plan, const data::Dataset& main, const data::Dataset& unlabelled,
                    const config::Options& options);

data::Augmentation augmentation(const config::Options& options, const data::Preprocessing& input);

// Whether this step can take the backbone's features from those that are kept.
bool keeps_features(const Plan& plan, const config::Options& options, int64_t step);
// Computes or finds them, for the model's present weights.
void keep_features(Plan& plan, const config::Options& options, at::Device device);

}  // namespace flashcaps::train
