#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cpu/routing/routing.h"
#include "ops/back_ends.h"
#include "ops/support.h"
#include "ops/votes/votes.h"

namespace flashcaps::ops {
namespace {

// Holds the contiguous tensors that `call` points into.
struct Contraction {
  at::Tensor u;
  at::Tensor weight;
  kernels::RoutingShape shape{u.size(0), u.size(1), weight.size(1), u.size(2), weight.size(2), 1};
  kernels::RoutingCall call{shape, floats(u), floats(weight)};

  bool is_empty() const { return u.numel() == 0 || weight.numel() == 0; }
};

at::Tensor vote_sums_cpu(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings) {
  if (cuda_kernels() == CudaKernels::kOnHost) return vote_sums_cuda(u, weight, couplings);
  const Contraction of{u.contiguous(), weight.contiguous()};
  at::Tensor sums = u.new_empty({of.shape.batch, of.shape.parents, of.shape.out_dims});
  if (of.is_empty()) return sums.zero_();
  kernels::vote_sums(of.call, floats(couplings.contiguous()), sums.data_ptr<float>(), parallel_for);
  return sums;
}

at::Tensor vote_agreement_cpu(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& parents) {
  if (cuda_kernels() == CudaKernels::kOnHost) return vote_agreement_cuda(u, weight, parents);
  const Contraction of{u.contiguous(), weight.contiguous()};
  at::Tensor agreements = u.new_empty({of.shape.batch, of.shape.parents, of.shape.children});
  if (of.is_empty()) return agreements.zero_();
  kernels::vote_agreement(of.call, floats(parents.contiguous()), agreements.data_ptr<float>(), parallel_for);
  return agreements;
}

TensorPair vote_gradients_cpu(const at::Tensor& u, const at::Tensor& weight, const at::Tensor& couplings,
                              const at::Tensor& parents) {
  if (cuda_kernels() == CudaKernels::kOnHost) return vote_gradients_cuda(u, weight, couplings, parents);
  const Contraction of{u.contiguous(), weight.contiguous()};
  const at::Tensor grad_u = u.new_empty(u.sizes());
  const at::Tensor grad_weight = weight.new_empty(weight.sizes());
  if (of.is_empty()) return {grad_u.zero_(), grad_weight.zero_()};
  kernels::vote_gradients(of.call, floats(couplings.contiguous()), floats(parents.contiguous()),
                          grad_u.data_ptr<float>(), grad_weight.data_ptr<float>(), parallel_for);
  return {grad_u, grad_weight};
}

}  // namespace

TORCH_LIBRARY_IMPL(flashcaps, CPU, library) {
  library.impl("_vote_sums", &vote_sums_cpu);
  library.impl("_vote_agreement", &vote_agreement_cpu);
  library.impl("_vote_gradients", &vote_gradients_cpu);
}

}  // namespace flashcaps::ops
