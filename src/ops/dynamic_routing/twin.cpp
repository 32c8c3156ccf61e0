#include <ATen/ATen.h>

#include "ops/dynamic_routing/dynamic_routing.h"

namespace flashcaps::ops {

at::Tensor squash(const at::Tensor& s) {
  const at::Tensor norm2 = (s * s).sum(-1, true);
  // Two factors, because the product of the denominators overflows fp32 long before either does.
  return s * (norm2 / (1 + norm2) * (norm2 + kernels::kSquashEpsilon).rsqrt());
}

Routed dynamic_routing_twin(const at::Tensor& u, const at::Tensor& weight, int64_t iterations) {
  const at::Tensor votes = at::einsum("nkoi,bni->bkno", {weight, u}).contiguous();
  at::Tensor logits = at::zeros_like(votes.sum(-1));
  for (int64_t step = 1;; ++step) {
    const at::Tensor couplings = logits.softmax(1);
    const at::Tensor output = squash(couplings.unsqueeze(2).matmul(votes).squeeze(2));
    if (step == iterations) return {output, couplings};
    logits = logits + votes.matmul(output.unsqueeze(-1)).squeeze(-1);
  }
}

}  // namespace flashcaps::ops
