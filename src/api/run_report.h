// A run's own page, which `train` and `report` both write.
#pragma once

#include "eval/measurement.h"
#include "eval/predictions.h"
#include "eval/selection.h"
#include "report/page.h"

namespace flashcaps::api {

io::Output page_output(const io::Path& path);

// The fold that the run held out; or else its validation images, its test images, or a sample of any others.
eval::Selection images_to_report(const data::Dataset& dataset, const eval::Selector& selector,
                                 const config::Options& options);

struct RunReport {
  report::Page page;
  std::shared_ptr<const eval::Predictions> predictions;
  std::shared_ptr<const eval::Measurement> measurement;  // Of a measured task; its predictions are empty.
};
// `best` is the best model of `record`.
RunReport write_run_report(report::Record record, const store::Classifier& best, const data::Dataset& dataset,
                           const eval::Selection& shown, const eval::EvalOptions& options, const io::Output& page);

// Writes the score and the page of a finished run again, for a best model that decides in a new way. If the run's data
// has gone, they are of the `validation` images of `other` data. It leaves a folder alone that holds no such run.
void rescore_run(const io::Path& folder, const store::Classifier& best, const data::Dataset& other,
                 const eval::Selection& validation, const eval::EvalOptions& options);

}  // namespace flashcaps::api
