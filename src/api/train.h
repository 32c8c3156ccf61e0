// One run, for `train` and for the folds that share its start.
#pragma once

#include "api/api.h"
#include "train/start.h"

namespace flashcaps::api {

// The request's config file; an empty object without one.
Json config_of(const TrainRequest& request);

// A run without a checkpoint takes its data and its weights from `shared`, unless that is null.
std::optional<TrainResult> train(const TrainRequest& request, const train::Start* shared);

}  // namespace flashcaps::api
