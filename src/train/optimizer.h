#pragma once

#include "nn/parameters.h"

namespace flashcaps::train {

// The fraction of the peak learning rate at a step in [0, steps): a linear rise, then a linear fall towards zero.
double schedule(int64_t step, int64_t steps, double warmup);

// AdamW, or Muon for the parameters that are declared to use it.
class Optimizer {
 public:
  Optimizer(const nn::Parameters& parameters, double weight_decay);

  // Applies the parameters' gradients and frees them. `step` counts from 0, towards `steps`.
  void update(int64_t step, int64_t steps, double lr);

  // The moments. They are the live tensors: copying into them restores a state.
  const nn::NamedTensors& state() const { return moments_; }

 private:
  void adamw_step(const nn::Parameter& parameter, const at::Tensor& gradient, int64_t step, double lr) const;

  const nn::Parameters& parameters_;
  double weight_decay_;
  nn::NamedTensors moments_;
};

}  // namespace flashcaps::train
