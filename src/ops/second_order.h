#pragma once

#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/autograd.h>

#include "ops/support.h"

namespace flashcaps::ops {

// A fused backward cannot itself be differentiated (create_graph) or batched (is_grads_batched).
inline bool needs_twin_gradients(const at::Tensor& grad_output) {
  return at::GradMode::is_enabled() || needs_twin(grad_output) || grad_output.key_set().has(c10::DispatchKey::Batched);
}

// The gradients of twin(inputs), for each input that is defined and wants one.
template <class Twin>
std::vector<at::Tensor> differentiable_gradients(std::vector<at::Tensor> inputs, const at::Tensor& grad_output,
                                                 const Twin& twin) {
  const bool create_graph = at::GradMode::is_enabled();
  const at::AutoGradMode recording(true);
  const NoAutocast no_autocast;
  const auto wants = [](const at::Tensor& input) { return input.defined() && input.requires_grad(); };
  // One input may be made from another, and that path belongs to the caller's graph. A view's gradient leaves it out.
  std::vector<at::Tensor> wanted;
  for (at::Tensor& input : inputs) {
    if (wants(input)) wanted.push_back(input = input.view_as(input));
  }
  const std::vector<at::Tensor> found =
      torch::autograd::grad({twin(inputs)}, wanted, {grad_output}, true, create_graph, true);
  auto next = found.begin();
  for (at::Tensor& input : inputs) input = wants(input) ? *next++ : at::Tensor();
  return inputs;
}

}  // namespace flashcaps::ops
