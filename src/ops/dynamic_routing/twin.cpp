#include <ATen/ATen.h>

#include "ops/dynamic_routing/dynamic_routing.h"

namespace flashcaps::ops {

at::Tensor squash(const at::Tensor& s) {
  const at::Tensor norm2 = (s * s).sum(-1, true);
  // Two factors, because the product of the denominators overflows fp32 long before either does.
  return s * (norm2 / (1 + norm2) * (norm2 + kernels::kSquashEpsilon).rsqrt());
}

// With uniform couplings and random votes, a parent's length goes with √(children × dims) / parents, which the
// deviation undoes. But votes that are long agree with their own sum, so that the first iteration decides everything
// and the parents that lose never learn. That sets in beyond as many parents as dimensions, or at once with few
// children; from there the deviation grows only with the root of the parents.
double vote_weight_deviation(int64_t children, int64_t parents, int64_t out_dims, bool few_children) {
  // The deviations that suit 1,152 children and 10 parents of 16 dimensions.
  constexpr double kUsual = 0.05;
  constexpr double kOfFew = 0.03;
  const auto count = static_cast<double>(parents);
  const auto dims = static_cast<double>(out_dims);
  const double growth = few_children ? std::sqrt(count / 10) : std::min(count, std::sqrt(count * dims)) / 10;
  return (few_children ? kOfFew : kUsual) * (growth / std::sqrt(dims / 16)) /
         std::sqrt(static_cast<double>(children) / 1152);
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
