#pragma once

#include "base/clock.h"
#include "train/plan.h"

namespace flashcaps::train {

// How many steps the run takes. For a `time`, it times a few throw-away steps and fits the rest of the command, whose
// clock is `since_start`, into the budget; `final_images` are scored after training.
int64_t count_steps(Plan& plan, const config::Config& config, at::Device device, const Stopwatch& since_start,
                    int64_t final_images);

}  // namespace flashcaps::train
