#pragma once

#include "store/run_folder.h"
#include "train/plan.h"

namespace flashcaps::train {

struct Outcome {
  int64_t step;  // Short of the run's steps if it was stopped, or has ended early.
  bool finished;
  double seconds;                           // Of training and validation, however often it was resumed.
  std::optional<store::EpochMetrics> best;  // None if it was stopped before an epoch ended.
  double selection_bias = 0;                // By how much its validation accuracy exceeds the mean from that epoch on.
};

struct LoopHooks {
  std::function<void()> on_accepted;  // Called once the folder's state is known to fit.
  std::function<bool()> should_stop;  // When it returns true, the loop saves and returns.
  store::EpochVisitor on_epoch;       // May be empty.
};

// The one training loop: steps, validation after each epoch, and checkpoints. It goes on from the state in the folder,
// if there is one. `options` must have its steps.
// Every rank calls it, but only the leader has a folder.
Outcome run_training(Plan& plan, const config::Options& options, at::Device device, const store::RunFolder* folder,
                     const LoopHooks& hooks);

}  // namespace flashcaps::train
