// A run's own page, which `train` and `report` both write.
#pragma once

#include "eval/selection.h"
#include "io/output.h"
#include "report/record.h"
#include "store/classifier.h"

namespace flashcaps::api {

io::Output page_output(const io::Path& path);

// The fold that the run held out; or else its validation images, its test images, or a sample of any others.
eval::Selection images_to_report(const data::Dataset& dataset, const eval::Selector& selector,
                                 const config::Options& options);

// `best` is the best model of the run of `record`.
void write_run_report(report::Record record, const store::Classifier& best, const data::Dataset& dataset,
                      const eval::Selection& shown, int64_t batch_size, at::Device device, const io::Output& page);

}  // namespace flashcaps::api
