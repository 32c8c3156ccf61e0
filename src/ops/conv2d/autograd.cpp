#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/conv2d/conv2d.h"
#include "ops/second_order.h"
#include "ops/support.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct Conv2d : torch::autograd::Function<Conv2d> {
  static constexpr size_t kArguments = 7;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias, int64_t stride, int64_t padding, int64_t activation,
                            int64_t method) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    at::Tensor output = conv2d_forward(x, weight, bias, stride, padding, activation, method);
    // Only an activation needs the output, which the next layer may otherwise change in place.
    const bool is_linear = static_cast<Activation>(activation) == Activation::kNone;
    context->save_for_backward({x, weight, bias.value_or(at::Tensor()), is_linear ? at::Tensor() : output});
    context->saved_data["integers"] = std::tuple{stride, padding, activation, method};
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    const variable_list saved = context->get_saved_variables();
    const auto& [x, weight, bias, output] = std::tie(saved[0], saved[1], saved[2], saved[3]);
    const auto [stride, padding, activation, method] =
        context->saved_data["integers"].to<std::tuple<int64_t, int64_t, int64_t, int64_t>>();
    variable_list grads;
    if (needs_twin_gradients(grad_outputs[0])) {
      grads = differentiable_gradients({x, weight, bias}, grad_outputs[0], [&](const variable_list& of) {
        return conv2d_twin(of[0].to(at::kFloat), of[1], of[2], stride, padding, static_cast<Activation>(activation))
            .to(x.scalar_type());
      });
    } else {
      const std::array wanted{context->needs_input_grad(0), context->needs_input_grad(1),
                              bias.defined() && context->needs_input_grad(2)};
      const auto [grad_x, grad_weight, grad_bias] =
          conv2d_backward(grad_outputs[0], x, weight, output.defined() ? output : grad_outputs[0], stride, padding,
                          activation, method, wanted);
      grads = {wanted[0] ? grad_x : at::Tensor(), wanted[1] ? grad_weight : at::Tensor(),
               wanted[2] ? grad_bias : at::Tensor()};
    }
    grads.resize(kArguments);
    return grads;
  }
};

at::Tensor conv_forward_autograd(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                                 int64_t stride, int64_t padding, int64_t activation, int64_t method) {
  return Conv2d::apply(x, weight, bias, stride, padding, activation, method);
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, Autograd, library) { library.impl("_conv2d_forward", &conv_forward_autograd); }

}  // namespace flashcaps::ops
