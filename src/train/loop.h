#pragma once

#include "store/run_folder.h"
#include "train/plan.h"

namespace flashcaps::train {

struct Outcome {
  int64_t step;  // Short of the run's steps if it was stopped.
  bool finished;
  double seconds;                           // Of training and validation, over all sittings.
  std::optional<store::EpochMetrics> best;  // None if it was stopped before an epoch ended.
  double luck = 0;                          // By how much its validation accuracy exceeds the mean from that epoch on.
};

// The one training loop: steps, validation after each epoch, and checkpoints. It goes on from the state in the folder,
// if there is one. When `should_stop` returns true it saves and returns. `config` must have its steps.
// Every rank calls it, but only the leader has a folder. `on_accepted` is called once that state is known to fit.
Outcome run_training(Plan& plan, const config::Config& config, at::Device device, const store::RunFolder* folder,
                     const std::function<void()>& on_accepted, const std::function<bool()>& should_stop);

}  // namespace flashcaps::train
