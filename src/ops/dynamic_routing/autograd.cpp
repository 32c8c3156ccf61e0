#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/dynamic_routing/dynamic_routing.h"
#include "ops/second_order.h"
#include "ops/support.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct DynamicRouting : torch::autograd::Function<DynamicRouting> {
  static variable_list forward(AutogradContext* context, const at::Tensor& u, const at::Tensor& weight,
                               int64_t iterations) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto [output, sums] = dynamic_routing_forward(u, weight, iterations);
    context->save_for_backward({u, weight, sums});
    context->mark_non_differentiable({sums});
    return {output, sums};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const auto& [u, weight, sums] = std::tie(saved[0], saved[1], saved[2]);
    if (at::GradMode::is_enabled()) {
      const NoAutocast no_autocast;
      return differentiable_gradients(dynamic_routing_twin(u, weight, sums.size(0)).output, grads[0], {u, weight, {}});
    }
    const auto [grad_u, grad_weight] = dynamic_routing_backward(grads[0], u, weight, sums);
    return {grad_u, grad_weight, {}};
  }
};

TensorPair routing_forward_autograd(const at::Tensor& u, const at::Tensor& weight, int64_t iterations) {
  const variable_list outputs = DynamicRouting::apply(u, weight, iterations);
  return {outputs[0], outputs[1]};
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, Autograd, library) {
  library.impl("_dynamic_routing_forward", &routing_forward_autograd);
}

}  // namespace flashcaps::ops
