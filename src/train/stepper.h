#pragma once

#include "data/augment.h"
#include "data/batches.h"
#include "train/evaluate.h"
#include "train/optimizer.h"
#include "train/plan.h"

namespace flashcaps::train {

// Seconds spent in each part of the steps taken.
struct StepTimes {
  double data = 0;
  double forward = 0;
  double backward = 0;
  double optimiser = 0;
};

// The arithmetic of training. What a step does depends only on the settings, its number and the state before it.
class Stepper {
 public:
  // Gives the plan's model its first weights. `settings` must have a definite precision.
  Stepper(Plan& plan, const Settings& settings, at::Device device);

  double rate(int64_t step, int64_t steps) const { return peak_rate_ * schedule(step, steps, warmup_); }

  // Takes step number `step` of `steps`, with every rank. It reads nothing back, so a GPU may still be at work after
  // it.
  void take(int64_t step, int64_t steps);

  // Waits for the steps taken, and adds all ranks' images to the tally. Throws if a loss was not finite, which has
  // spoilt the weights. Returns whether any rank wants to stop.
  bool settle(Tally& tally, bool wants_to_stop = false);
  bool should_settle() const;

  // Weights and moments. They are the live tensors: copying into them restores a state.
  nn::NamedTensors state() const;
  const StepTimes& times() const { return times_; }

 private:
  int64_t images_in(int64_t step) const;
  std::span<const int64_t> rows_of(int64_t step);
  // `share` is this rank's part of the batch.
  void combine_ranks(double share) const;

  Plan& plan_;
  at::Device device_;
  Random random_;
  double peak_rate_;
  double warmup_;
  bool bf16_;
  bool balanced_;
  data::Augmentation augment_;
  double decoy_share_;
  Optimizer optimizer_;
  int64_t ordered_epoch_ = -1;
  std::vector<int64_t> order_;
  StepTimes times_;
  std::vector<at::Tensor> unsettled_;  // Tally's sums, for each step.
  int64_t first_unsettled_ = 0;
  std::vector<models::LossTerm> terms_;  // For their names.
  data::Prefetcher batches_;             // Last, since its thread uses the members above.
};

// The error for a loss or weights that are no longer finite; `step` counts from 1.
[[noreturn]] void throw_diverged(std::string_view what, int64_t step);

}  // namespace flashcaps::train
