#pragma once

#include <torch/csrc/autograd/autograd.h>

namespace flashcaps::ops {

// A fused backward cannot itself be differentiated. So when the caller asks for a graph of the gradients
// (create_graph), they come from the twin: `twin_output` must have been computed from `inputs`.
inline std::vector<at::Tensor> differentiable_gradients(const at::Tensor& twin_output, const at::Tensor& grad_output,
                                                        const std::vector<at::Tensor>& inputs) {
  std::vector<at::Tensor> grads(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || !inputs[i].requires_grad()) continue;
    grads[i] = torch::autograd::grad({twin_output}, {inputs[i]}, {grad_output}, true, true)[0];
  }
  return grads;
}

}  // namespace flashcaps::ops
