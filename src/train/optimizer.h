#pragma once

#include "nn/parameters.h"

namespace flashcaps::train {

// The fraction of the peak learning rate at a step in [0, steps): a linear rise, then a linear fall towards zero.
double schedule(int64_t step, int64_t steps, double warmup);

// AdamW, or Muon for the parameters that are declared to use it.
class Optimizer {
 public:
  Optimizer(const nn::Parameters& parameters, double weight_decay);

  // Tells the device about the next update. `step` counts from 0, towards `steps`.
  void set_step(int64_t step, int64_t steps, double lr);
  // Applies the parameters' gradients and frees them. It queues the same work at every step.
  void update(bool in_bf16);

  // The moments. They are the live tensors: copying into them restores a state.
  const nn::NamedTensors& state() const { return moments_; }

 private:
  // Parameters that one call can update.
  struct Group {
    bool uses_muon;
    double weight_decay;  // Relative to its own rate.
    double lr_scale;
    std::vector<const nn::Parameter*> members;
  };

  void adamw_step(const Group& group, const at::Tensor& lr) const;

  nn::NamedTensors moments_;
  std::vector<Group> groups_;
  at::Tensor rates_;  // On the device: each group's rate, and then the step's number from 1.
};

}  // namespace flashcaps::train
