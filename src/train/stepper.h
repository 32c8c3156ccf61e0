#pragma once

#include "data/augment.h"
#include "data/batches.h"
#include "devices/replay.h"
#include "eval/evaluate.h"
#include "train/optimizer.h"
#include "train/plan.h"

namespace flashcaps::train {

// Seconds that the host has spent in each part of the steps taken.
struct StepTimes {
  double data = 0;
  double forward = 0;
  double backward = 0;
  double optimiser = 0;
};

// The arithmetic of training. What a step does depends only on the settings, its number and the state before it.
class Stepper {
 public:
  // Gives the plan's model its first weights.
  Stepper(Plan& plan, const config::Options& options, at::Device device);

  // The steps of the head alone, and those after them, each have a whole schedule.
  double lr(int64_t step, int64_t steps) const;

  // Takes step number `step` of `steps`, with every rank. It reads nothing back, so a GPU may still be at work after
  // it.
  void take(int64_t step, int64_t steps);

  // Waits for the steps taken, and adds all ranks' images to the tally. Throws if a loss was not finite, which has
  // spoilt the weights. Returns whether any rank wants to stop.
  bool synchronise(eval::Tally& tally, bool wants_to_stop = false);
  bool should_synchronise() const;

  // Weights and moments. They are the live tensors: copying into them restores a state.
  nn::NamedTensors state() const;
  const StepTimes& times() const { return times_; }

 private:
  data::Batch load(int64_t step);
  // The part of a step that is all on the device. Either tensor may be undefined. Returns the tally's sums.
  at::Tensor learn(const data::Batch& batch, const at::Tensor& decoys, const at::Tensor& kept_features, int64_t step,
                   int64_t steps);
  int64_t images_in(int64_t step) const;
  std::span<const int64_t> rows_of(int64_t step);
  // `fraction` is this rank's part of the batch.
  void combine_ranks(double fraction) const;

  Plan& plan_;
  at::Device device_;
  config::Options options_;
  Random random_;
  data::Augmentation augment_;
  Optimizer optimizer_;
  int64_t ordered_epoch_ = -1;
  std::vector<int64_t> order_;
  StepTimes times_;
  std::vector<at::Tensor> unsynchronised_;  // Tally's sums, for each step.
  int64_t first_unsynchronised_ = 0;
  std::vector<models::LossTerm> terms_;  // For their names.
  bool can_replay_;
  devices::Replay replay_;
  data::Prefetcher batches_;  // Last, since its thread uses the members above.
};

// The error for a loss or weights that are no longer finite; `step` counts from 1.
[[noreturn]] void throw_diverged(std::string_view what, int64_t step);

}  // namespace flashcaps::train
