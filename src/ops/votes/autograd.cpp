#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/second_order.h"
#include "ops/support.h"
#include "ops/votes/votes.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Each contraction is the other's gradient. `factor` is the couplings of the sums, or the parents of the agreement.
template <bool kSums>
struct Contract : torch::autograd::Function<Contract<kSums>> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& u, const at::Tensor& weight,
                            const at::Tensor& factor) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    context->save_for_backward({u, weight, factor});
    return (kSums ? fused_vote_sums : fused_vote_agreement)(u, weight, factor);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    const variable_list saved = context->get_saved_variables();
    const auto& [u, weight, factor, grad] = std::tie(saved[0], saved[1], saved[2], grad_outputs[0]);
    if (needs_twin_gradients(grad)) {
      return differentiable_gradients(saved, grad, [](const variable_list& x) {
        const VoteContractions votes(x[0], x[1], false);
        return kSums ? votes.sums(votes.to_shares(x[2])) : VoteContractions::by_child(votes.agreement(x[2]));
      });
    }
    variable_list grads(3);
    if (context->needs_input_grad(0) || context->needs_input_grad(1))
      std::tie(grads[0], grads[1]) = fused_vote_gradients(u, weight, kSums ? factor : grad, kSums ? grad : factor);
    if (context->needs_input_grad(2)) grads[2] = (kSums ? fused_vote_agreement : fused_vote_sums)(u, weight, grad);
    return grads;
  }
};

template <bool kSums>
at::Tensor contract_autograd(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& factor) {
  return Contract<kSums>::apply(u, weight, factor);
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, Autograd, library) {
  library.impl("_vote_sums", &contract_autograd<true>);
  library.impl("_vote_agreement", &contract_autograd<false>);
}

}  // namespace flashcaps::ops
