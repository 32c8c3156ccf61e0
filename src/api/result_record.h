// What `train --result` and `reproduce` write.
#pragma once

#include "api/api.h"
#include "eval/selection.h"
#include "io/output.h"
#include "store/run_folder.h"
#include "train/plan.h"

namespace flashcaps::api {

io::Output record_output(const TrainRequest& request, const Path& path);

// Throws if there are none.
eval::Selection images_to_record(const TrainRequest& request, const data::Dataset& dataset,
                                 const eval::Selector& selector);

// Scores `best` on those images. `seconds` tells how long the run has taken.
Json result_record(const TrainRequest& request, const store::Notes& notes, const config::Options& options,
                   const train::Plan& plan, const store::Classifier& best, const data::Dataset& dataset,
                   const eval::Selection& scored, const std::function<double()>& seconds);

}  // namespace flashcaps::api
