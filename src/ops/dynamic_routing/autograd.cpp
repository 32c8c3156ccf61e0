#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/dynamic_routing/fused.h"
#include "ops/second_order.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct DynamicRouting : torch::autograd::Function<DynamicRouting> {
  // Autograd finds the inputs' tensors only as arguments of their own.
  static variable_list forward(AutogradContext* context, const at::Tensor& /*u*/, const OptionalTensor& /*logits*/,
                               const OptionalTensor& /*weight*/, const OptionalTensor& /*norm*/,
                               const OptionalTensor& /*bias*/, const RoutingInputs* inputs) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto [output, sums, softmax] = fused_routing_forward(*inputs);
    variable_list saved = inputs->tensors();
    saved.insert(saved.end(), {sums, softmax});
    context->save_for_backward(saved);
    context->saved_data["window"] = window_as_integers(inputs->window);
    context->saved_data["form"] = inputs->form.code();
    context->mark_non_differentiable({sums, softmax});
    context->set_materialize_grads(false);
    return {output, sums, softmax};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    variable_list saved = context->get_saved_variables();
    const at::Tensor sums = saved.end()[-2], softmax = saved.back();
    saved.resize(saved.size() - 2);
    const RoutingInputs settings{.iterations = sums.size(0),
                                 .window = window_of_integers(context->saved_data["window"].toIntVector()),
                                 .form = kernels::RoutingForm::of_code(context->saved_data["form"].toInt())};
    const at::Tensor& grad = grad_outputs[0];
    variable_list grads;
    if (grad.defined() && needs_twin_gradients(grad)) {
      grads = differentiable_gradients(saved, grad,
                                       [&](const variable_list& x) { return routing_twin(settings.with(x)).output; });
    } else if (grad.defined()) {
      std::apply([&](const auto&... all) { grads = {all...}; },
                 fused_routing_backward(settings.with(saved), grad, sums, softmax));
      for (size_t at = 0; at < saved.size(); ++at) {
        if (!saved[at].defined()) grads[at].reset();
      }
    }
    grads.resize(saved.size() + 1);
    return grads;
  }
};

RoutingOutputs routing_forward_autograd(const RoutingInputs& inputs) {
  const variable_list outputs =
      DynamicRouting::apply(inputs.u, inputs.logits, if_defined(inputs.weight), inputs.norm, inputs.bias, &inputs);
  return {outputs[0], outputs[1], outputs[2]};
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, Autograd, library) {
  library.impl("_dynamic_routing_forward", &as_forward_operator<routing_forward_autograd>);
}

}  // namespace flashcaps::ops
