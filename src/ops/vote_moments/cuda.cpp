// Kernels make the passes over the votes; the softmax, on a sixteenth of the values, is ATen's.
#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cuda/vote_moments.h"
#include "ops/cuda_launch.h"
#include "ops/vote_moments/vote_moments.h"

namespace flashcaps::ops {
namespace {

namespace cuda = kernels::cuda;
using cuda::Matrix;
using kernels::kParentRows;
using kernels::kPose;

// A view may start anywhere, and the kernels load whole rows of a matrix.
at::Tensor aligned(const at::Tensor& tensor) {
  const bool fits =
      tensor.is_contiguous() && reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % alignof(Matrix) == 0;
  return fits ? tensor : tensor.clone(at::MemoryFormat::Contiguous);
}

// Parents' rows are [M,33,K], and a number for each vote is [M,N,K].
class WindowPasses {
 public:
  WindowPasses(const kernels::VoteShape& shape, const at::Tensor& pose, const at::Tensor& weight,
               const at::Tensor& gaussians, const at::Tensor& coordinates)
      : shape_(shape),
        pose_(aligned(pose)),
        weight_(weight.contiguous()),
        gaussians_(gaussians.flatten(0, 2).contiguous()),
        coordinates_(coordinates.contiguous()) {
    const at::Tensor places =
        at::arange(pose.numel() / kPose, pose.options().dtype(at::kLong)).view(pose.sizes().slice(0, 4));
    const at::Tensor windows = unfolded(places);
    starts_ = windows.select(3, 0).select(3, 0).select(3, 0).contiguous();
    offsets_ = windows[0][0][0].contiguous();
    votes_ = {shape.windows(),
              shape.children(),
              shape.parents,
              values_of<Matrix>(pose_),
              starts_.data_ptr<int64_t>(),
              offsets_.data_ptr<int64_t>(),
              values_of(weight_),
              values_of(coordinates_),
              values_of(gaussians_)};
  }

  // [B,H,W,T] -> [M,N,1]
  at::Tensor of_children(const at::Tensor& map) const {
    return unfolded(map).reshape({votes_.windows, votes_.children, 1});
  }

  // [M,N,dims] -> [B,H,W,T,dims], summed where windows overlap.
  at::Tensor to_map(const at::Tensor& values) const {
    const auto [images, height, width, types, kernel_height, kernel_width, stride, parents, even] = shape_;
    const int64_t dims = values.size(2);
    const at::Tensor windows =
        values.view({images, shape_.rows(), shape_.columns(), kernel_height, kernel_width, types, dims})
            .permute({0, 1, 2, 5, 6, 3, 4});
    const at::Tensor rows = at::unfold_backward(windows, {images, shape_.rows(), width, types, dims, kernel_height}, 2,
                                                kernel_width, stride);
    return at::unfold_backward(rows, {images, height, width, types, dims}, 1, kernel_height, stride);
  }

  at::Tensor quadratic(const at::Tensor& factors) const {
    at::Tensor values = pose_.new_empty({votes_.windows, votes_.children, votes_.parents});
    launch(cuda::Quadratic{votes_, values_of(factors), values_of(values)}, pose_.device());
    return values;
  }

  at::Tensor couplings() const {
    if (shape_.even) return pose_.new_full({1, 1, votes_.parents}, 1.0 / static_cast<double>(votes_.parents));
    const auto rows = gaussians_.split(kPose, 1);
    return quadratic(at::cat({at::zeros_like(rows[0]), -rows[1], rows[2]}, 1).contiguous()).softmax(2);
  }

  at::Tensor moments(const at::Tensor& scales) const {
    const int64_t parts = parts_for(votes_.children, votes_.windows * votes_.parents);
    const at::Tensor partial = pose_.new_empty({parts, votes_.windows, kParentRows, votes_.parents});
    launch(cuda::Moments{votes_, values_of(scales), parts, values_of(partial)}, pose_.device());
    return partial.sum(0);
  }

  // Of pose and weight.
  std::pair<at::Tensor, at::Tensor> gradients(const cuda::DeviationGradient& gradient) const {
    const at::Tensor grad_children = pose_.new_empty({votes_.windows, votes_.children, kPose});
    launch(cuda::PoseGradient{votes_, gradient, values_of<Matrix>(grad_children)}, pose_.device());
    const int64_t parts = parts_for(votes_.windows, votes_.children * votes_.parents);
    const at::Tensor partial = pose_.new_empty({parts, votes_.children, votes_.parents, kPose});
    launch(cuda::VoteWeightGradient{votes_, gradient, parts, values_of<Matrix>(partial)}, pose_.device());
    return {to_map(grad_children), partial.sum(0).transpose(1, 2).contiguous().view(weight_.sizes())};
  }

 private:
  // [B,H,W,T] -> a view [B,OH,OW,kh,kw,T]
  at::Tensor unfolded(const at::Tensor& map) const {
    return map.unfold(1, shape_.kernel_height, shape_.stride)
        .unfold(2, shape_.kernel_width, shape_.stride)
        .permute({0, 1, 2, 4, 5, 3});
  }

  NoAutocast no_autocast_;
  kernels::VoteShape shape_;
  at::Tensor pose_;
  at::Tensor weight_;
  at::Tensor gaussians_;
  at::Tensor coordinates_;
  at::Tensor starts_;
  at::Tensor offsets_;
  cuda::MatrixVotes votes_{};
};

}  // namespace

at::Tensor vote_moments_forward_cuda(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                                     const at::Tensor& gaussians, const at::Tensor& coordinates, int64_t stride,
                                     bool even) {
  const auto shape = vote_shape(pose, activation, weight, gaussians, coordinates, stride, even);
  if (pose.numel() == 0 || weight.numel() == 0) return pose.new_zeros(gaussians.sizes());
  const WindowPasses passes(shape, pose, weight, gaussians, coordinates);
  return passes.moments((passes.couplings() * passes.of_children(activation)).contiguous()).view(gaussians.sizes());
}

VoteGradients vote_moments_backward_cuda(const at::Tensor& grad_moments, const at::Tensor& pose,
                                         const at::Tensor& activation, const at::Tensor& weight,
                                         const at::Tensor& gaussians, const at::Tensor& coordinates, int64_t stride,
                                         bool even) {
  const auto shape = vote_shape(grad_moments, pose, activation, weight, gaussians, coordinates, stride, even);
  const auto zeros = [](const at::Tensor& like) { return like.new_zeros(like.sizes()); };
  if (pose.numel() == 0 || weight.numel() == 0)
    return {zeros(pose), zeros(activation), zeros(weight), zeros(gaussians)};
  const WindowPasses passes(shape, pose, weight, gaussians, coordinates);
  const at::Tensor grad = grad_moments.flatten(0, 2).contiguous();
  const at::Tensor couplings = passes.couplings();
  const at::Tensor shares = (couplings * passes.of_children(activation)).contiguous();
  const at::Tensor grad_shares = passes.quadratic(grad);
  const at::Tensor grad_children = (couplings * grad_shares).sum(2, true);
  const at::Tensor grad_logits = even ? zeros(shares) : (shares * (grad_shares - grad_children)).contiguous();
  const auto [grad_pose, grad_weight] = passes.gradients({values_of(grad), values_of(shares), values_of(grad_logits)});
  const at::Tensor grad_activation = passes.to_map(grad_children).squeeze(4);
  if (even) return {grad_pose, grad_activation, grad_weight, zeros(gaussians)};

  // The Gaussians' gradients are sums over the children too: moments, scaled by the shares or by the logits' gradients.
  const auto of_moments = grad.split(kPose, 1);
  const auto by_shares = passes.moments(shares).split(kPose, 1);
  const auto by_logits = passes.moments(grad_logits).split(kPose, 1);
  const at::Tensor sharpness = gaussians.flatten(0, 2).narrow(1, kernels::kSecondRows, kPose);
  const at::Tensor grad_centre =
      2 * (sharpness * by_logits[0] - of_moments[1] * by_shares[0]) - of_moments[0] * by_shares[2];
  return {grad_pose, grad_activation, grad_weight,
          at::cat({grad_centre, -by_logits[1], by_logits[2]}, 1).view(gaussians.sizes())};
}

TORCH_LIBRARY_IMPL(flashcaps, CUDA, library) {
  library.impl("_vote_moments_forward", &vote_moments_forward_cuda);
  library.impl("_vote_moments_backward", &vote_moments_backward_cuda);
}

}  // namespace flashcaps::ops
