#pragma once

#include "base/clock.h"
#include "train/plan.h"

namespace flashcaps::train {

// Of a run that is given no length.
int64_t usual_steps(const Plan& plan, const config::Options& options);

// For a frozen backbone, a head that is not cross-fitted and a `time`: the options with as much more work as fits. That
// is first more views of each image, and then the backbone's last blocks. Any other options stay as they are.
config::Options spend_time(const Start& start, config::Options options, at::Device device, const ProcessGroup& ranks,
                           const Stopwatch& since_start);

// How many steps the run takes. For a `time`, it times a few throw-away steps and fits the rest of the command, whose
// clock is `since_start`, into the budget; `final_images` are scored after training.
int64_t count_steps(Plan& plan, const config::Options& options, at::Device device, const Stopwatch& since_start,
                    int64_t final_images);

}  // namespace flashcaps::train
