#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/second_order.h"
#include "ops/support.h"
#include "ops/vote_moments/vote_moments.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct FusedVoteMoments : torch::autograd::Function<FusedVoteMoments> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& pose, const at::Tensor& activation,
                            const at::Tensor& weight, const at::Tensor& gaussians, const at::Tensor& coordinates,
                            int64_t stride, bool even) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    context->save_for_backward({pose, activation, weight, gaussians, coordinates});
    context->saved_data["stride"] = stride;
    context->saved_data["even"] = even;
    return vote_moments_forward(pose, activation, weight, gaussians, coordinates, stride, even);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const auto& [pose, activation, weight, gaussians, coordinates] =
        std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
    const int64_t stride = context->saved_data["stride"].toInt();
    const bool even = context->saved_data["even"].toBool();
    if (needs_twin_gradients(grads[0])) {
      return differentiable_gradients(
          {pose, activation, weight, gaussians, {}, {}, {}}, grads[0],
          [&](const variable_list& x) { return vote_moments_twin(x[0], x[1], x[2], x[3], coordinates, stride, even); });
    }
    const auto [grad_pose, grad_activation, grad_weight, grad_gaussians] =
        vote_moments_backward(grads[0], pose, activation, weight, gaussians, coordinates, stride, even);
    return {grad_pose, grad_activation, grad_weight, even ? at::Tensor() : grad_gaussians, {}, {}, {}};
  }
};

at::Tensor moments_forward_autograd(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                                    const at::Tensor& gaussians, const at::Tensor& coordinates, int64_t stride,
                                    bool even) {
  return FusedVoteMoments::apply(pose, activation, weight, gaussians, coordinates, stride, even);
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, Autograd, library) { library.impl("_vote_moments_forward", &moments_forward_autograd); }

}  // namespace flashcaps::ops
