#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/second_order.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct DynamicRouting : torch::autograd::Function<DynamicRouting> {
  static variable_list forward(AutogradContext* context, const at::Tensor& u, const at::Tensor& weight,
                               const OptionalTensor& logits, const OptionalTensor& norm, int64_t iterations,
                               at::IntArrayRef window) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto [output, sums] = dynamic_routing_forward(u, weight, iterations, logits, norm, window);
    context->save_for_backward({u, weight, logits.value_or(at::Tensor()), norm.value_or(at::Tensor()), sums});
    context->saved_data["window"] = window.vec();
    context->mark_non_differentiable({sums});
    context->set_materialize_grads(false);
    return {output, sums};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    variable_list saved = context->get_saved_variables();
    const at::Tensor sums = saved.back();
    saved.pop_back();
    const std::vector<int64_t> window = context->saved_data["window"].toIntVector();
    const at::Tensor& grad = grad_outputs[0];
    variable_list grads;
    if (grad.defined() && needs_twin_gradients(grad)) {
      grads = differentiable_gradients(saved, grad, [&](const variable_list& x) {
        return routing_twin({x[0], x[1], sums.size(0), if_defined(x[2]), if_defined(x[3]), window}).output;
      });
    } else if (grad.defined()) {
      const auto [u, weight, logits, norm] =
          dynamic_routing_backward(grad, saved[0], saved[1], sums, if_defined(saved[2]), if_defined(saved[3]), window);
      grads = {u, weight, saved[2].defined() ? logits : at::Tensor(), saved[3].defined() ? norm : at::Tensor()};
    }
    grads.resize(6);
    return grads;
  }
};

TensorPair routing_forward_autograd(const at::Tensor& u, const at::Tensor& weight, int64_t iterations,
                                    const OptionalTensor& logits, const OptionalTensor& norm, at::IntArrayRef window) {
  const variable_list outputs = DynamicRouting::apply(u, weight, logits, norm, iterations, window);
  return {outputs[0], outputs[1]};
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, Autograd, library) {
  library.impl("_dynamic_routing_forward", &routing_forward_autograd);
}

}  // namespace flashcaps::ops
