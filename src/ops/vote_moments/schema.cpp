#include <ATen/ATen.h>
#include <torch/library.h>

#include "ops/support.h"
#include "ops/vote_moments/vote_moments.h"

namespace flashcaps::ops {
namespace {

at::Tensor empty_as(const at::Tensor& tensor) { return tensor.new_empty_symint(tensor.sym_sizes()); }

at::Tensor moments_forward_meta(const at::Tensor& /*pose*/, const at::Tensor& /*activation*/,
                                const at::Tensor& /*weight*/, const at::Tensor& gaussians,
                                const at::Tensor& /*coordinates*/, int64_t /*stride*/, bool /*even*/) {
  return empty_as(gaussians);
}

VoteGradients moments_backward_meta(const at::Tensor& /*grad_moments*/, const at::Tensor& pose,
                                    const at::Tensor& activation, const at::Tensor& weight, const at::Tensor& gaussians,
                                    const at::Tensor& /*coordinates*/, int64_t /*stride*/, bool /*even*/) {
  return {empty_as(pose), empty_as(activation), empty_as(weight), empty_as(gaussians)};
}

}  // namespace

kernels::VoteShape vote_shape(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                              const at::Tensor& gaussians, const at::Tensor& coordinates, int64_t stride, bool even) {
  const auto require = [&](bool fits) {
    TORCH_CHECK_VALUE(fits, "vote_moments: the shapes ", pose.sizes(), ", ", activation.sizes(), ", ", weight.sizes(),
                      ", ", gaussians.sizes(), " and ", coordinates.sizes(), " do not fit at stride ", stride);
  };
  require(pose.dim() == 5 && weight.dim() == 5 && stride >= 1);
  const kernels::VoteShape shape{pose.size(0),   pose.size(1), pose.size(2),   pose.size(3), weight.size(0),
                                 weight.size(1), stride,       weight.size(4), even};
  require(
      shape.kernel_height <= shape.height && shape.kernel_width <= shape.width && pose.size(4) == kernels::kPose &&
      activation.sizes() == pose.sizes().slice(0, 4) && weight.sizes().slice(2, 2) == pose.sizes().slice(3) &&
      gaussians.sizes().equals({shape.images, shape.rows(), shape.columns(), kernels::kParentRows, shape.parents}) &&
      coordinates.sizes().equals({shape.kernel_height, shape.kernel_width, shape.types, 2}));
  return shape;
}

kernels::VoteShape vote_shape(const at::Tensor& grad_moments, const at::Tensor& pose, const at::Tensor& activation,
                              const at::Tensor& weight, const at::Tensor& gaussians, const at::Tensor& coordinates,
                              int64_t stride, bool even) {
  TORCH_CHECK_VALUE(grad_moments.sizes() == gaussians.sizes(), "vote_moments: expected a gradient of ",
                    gaussians.sizes(), ", got ", grad_moments.sizes());
  return vote_shape(pose, activation, weight, gaussians, coordinates, stride, even);
}

at::Tensor vote_moments_forward(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                                const at::Tensor& gaussians, const at::Tensor& coordinates, int64_t stride, bool even) {
  static const auto op = find_operator<VoteMoments>("flashcaps::_vote_moments_forward");
  return op.call(pose, activation, weight, gaussians, coordinates, stride, even);
}

VoteGradients vote_moments_backward(const at::Tensor& grad_moments, const at::Tensor& pose,
                                    const at::Tensor& activation, const at::Tensor& weight, const at::Tensor& gaussians,
                                    const at::Tensor& coordinates, int64_t stride, bool even) {
  static const auto op = find_operator<decltype(vote_moments_backward)>("flashcaps::_vote_moments_backward");
  return op.call(grad_moments, pose, activation, weight, gaussians, coordinates, stride, even);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def(
      "_vote_moments_forward(Tensor pose, Tensor activation, Tensor weight, Tensor gaussians, Tensor coordinates, "
      "int stride, bool even=False) -> Tensor");
  library.def(
      "_vote_moments_backward(Tensor grad_moments, Tensor pose, Tensor activation, Tensor weight, Tensor gaussians, "
      "Tensor coordinates, int stride, bool even=False) -> (Tensor, Tensor, Tensor, Tensor)");
  library.impl("_vote_moments_forward", c10::kMeta, &moments_forward_meta);
  library.impl("_vote_moments_backward", c10::kMeta, &moments_backward_meta);
}

}  // namespace flashcaps::ops
