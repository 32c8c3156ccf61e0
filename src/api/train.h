// One run, for `train` and for the folds that share its inputs.
#pragma once

#include "api/api.h"
#include "train/start.h"

namespace flashcaps::api {

// What a new run starts from.
struct RunInputs {
  train::Start start;
  data::Dataset dataset;
  std::vector<int64_t> started_folds;  // As in data::SplitRule.
};

// Reads the data, which may choose the weights.
RunInputs open_inputs(const config::Asked& asked, train::Start start);

// The last model of a run, if it has saved one.
std::optional<Path> checkpoint_of(const Path& folder);

// A run without a checkpoint takes its data and its weights from `shared`, unless that is null.
std::optional<TrainResult> train(const TrainRequest& request, const RunInputs* shared);

}  // namespace flashcaps::api
