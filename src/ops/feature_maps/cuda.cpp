#include "ops/feature_maps/cuda.h"

#include <ATen/ATen.h>
#include <ATen/TensorSubclassLikeUtils.h>

#include "kernels/cuda/max_pool.h"
#include "kernels/cuda/norm_gelu.h"
#include "ops/back_ends.h"
#include "ops/cuda_launch.h"

namespace flashcaps::ops {
namespace {

namespace cuda = kernels::cuda;
using cuda::Bf16Quad;
using cuda::Quad;

// `inputs` are as for norm_gelu_cuda(), or only x.
cuda::NormPass norm_pass(at::TensorList inputs, const at::Tensor& grad_output = {}) {
  const at::Tensor& x = inputs.front();
  const auto channels = [&](size_t which) { return which < inputs.size() ? values_of<Quad>(inputs[which]) : nullptr; };
  cuda::NormPass pass{x.numel() / x.size(1),
                      static_cast<int>(x.size(1) / 4),
                      1,
                      values_of<Bf16Quad>(x),
                      values_of<Bf16Quad>(grad_output),
                      channels(1),
                      channels(2),
                      channels(3),
                      channels(4)};
  // All blocks fit on the GPU at once, and leave few parts to sum.
  pass.parts = parts_for(kernels::ceil_div(pass.pixels, pass.lanes() * pass.kAtOnce), 2);
  return pass;
}

// `totals` still lacks its parts and its results.
template <bool kBackward>
std::pair<at::Tensor, at::Tensor> channel_totals(const at::Tensor& x, cuda::NormTotals totals) {
  const at::Tensor partial = x.new_empty({totals.pass.parts, 2, x.size(1)}, at::kFloat);
  const std::pair results{partial.new_empty({x.size(1)}), partial.new_empty({x.size(1)})};
  launch(cuda::NormSums<kBackward>{totals.pass, values_of<Quad>(partial)}, x.device());
  totals.partial = values_of<Quad>(partial);
  totals.results[0] = values_of<Quad>(results.first);
  totals.results[1] = values_of<Quad>(results.second);
  launch(totals, x.device());
  return results;
}

}  // namespace

bool suits_cuda_map_kernels(const at::Tensor& x, at::TensorList of_channels) {
  const auto is_readable = [&](const at::Tensor& tensor, at::ScalarType type) {
    return tensor.scalar_type() == type && tensor.device() == x.device() && !needs_twin(tensor) &&
           !at::isTensorSubclassLike(tensor) && is_aligned(tensor);
  };
  const auto has_channels = [&](const at::Tensor& one) {
    return is_readable(one, at::kFloat) && one.sizes().equals({x.size(1)}) && one.is_contiguous();
  };
  return runs_cuda_kernels(x.device()) && is_readable(x, at::kBFloat16) && x.dim() == 4 &&
         x.is_contiguous(at::MemoryFormat::ChannelsLast) && x.numel() > 0 && x.numel() <= INT32_MAX &&
         x.size(1) % 4 == 0 && x.size(1) / 4 <= cuda::kMostThreads && std::ranges::all_of(of_channels, has_channels);
}

void max_pool_cuda(const at::Tensor& x, at::IntArrayRef output_shape, const at::Tensor& grad_output,
                   const at::Tensor& result) {
  const at::Tensor grad = grad_output.defined() ? aligned(grad_output, at::MemoryFormat::ChannelsLast) : grad_output;
  launch(cuda::MaxPool{narrow_count(c10::multiply_integers(output_shape) / 4), narrow_count(x.size(1) / 4),
                       narrow_count(x.size(2)), narrow_count(x.size(3)), narrow_count(output_shape[2]),
                       narrow_count(output_shape[3]), values_of<Bf16Quad>(x), values_of<Bf16Quad>(grad),
                       values_of<Bf16Quad>(result)},
         x.device());
}

std::pair<at::Tensor, at::Tensor> statistics_cuda(const at::Tensor& x, const at::Tensor& mean,
                                                  const at::Tensor& variance, double momentum, double epsilon) {
  return channel_totals<false>(x, {.pass = norm_pass({x}),
                                   .stored_mean = values_of<Quad>(mean),
                                   .stored_variance = values_of<Quad>(variance),
                                   .momentum = static_cast<float>(momentum),
                                   .epsilon = static_cast<float>(epsilon)});
}

at::Tensor norm_gelu_cuda(at::TensorList inputs) {
  at::Tensor output = at::empty_like(inputs.front());
  launch(cuda::NormApply<false>{norm_pass(inputs), values_of<Bf16Quad>(output)}, output.device());
  return output;
}

std::vector<at::Tensor> norm_gelu_gradients_cuda(at::TensorList inputs, const at::Tensor& grad_output, bool for_x) {
  const at::Tensor& x = inputs.front();
  const at::Tensor dense_grad = aligned(grad_output, at::MemoryFormat::ChannelsLast);
  const cuda::NormPass pass = norm_pass(inputs, dense_grad);
  const auto [grad_bias, grad_weight] = channel_totals<true>(x, {pass});
  if (!for_x) return {{}, grad_weight, grad_bias};
  const at::Tensor grad = at::empty_like(x);
  launch(
      cuda::NormApply<true>{pass, values_of<Bf16Quad>(grad), values_of<Quad>(grad_bias), values_of<Quad>(grad_weight)},
      x.device());
  return {grad, grad_weight, grad_bias};
}

}  // namespace flashcaps::ops
