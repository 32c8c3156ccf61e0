// Each iteration takes two launches forward, and two backward.
#include <ATen/ATen.h>
#include <torch/library.h>

#include "kernels/cuda/gaussians.h"
#include "kernels/cuda/matrix_sweep.h"
#include "ops/cuda_launch.h"
#include "ops/matrix_routing/fused.h"

namespace flashcaps::ops {
namespace {

namespace cuda = kernels::cuda;
using cuda::ParentRows;
using cuda::Quad;
using kernels::ceil_div;

at::Tensor dense_or_undefined(const OptionalTensor& tensor) { return tensor ? tensor->contiguous() : at::Tensor(); }

cuda::MatrixWindows windows_of(const at::Tensor& pose, const at::Tensor& weight, int64_t stride) {
  const auto size = [](const at::Tensor& of, int axis) { return narrow_count(of.size(axis)); };
  const auto windows = [&](int axis) {
    return static_cast<int>((pose.size(axis + 1) - weight.size(axis)) / stride + 1);
  };
  narrow_count(pose.size(0) * pose.size(1) * pose.size(2));
  return {.count = pose.size(0) * windows(0) * windows(1),
          .children = narrow_count(weight.size(0) * weight.size(1) * weight.size(2)),
          .parents = size(weight, 3),
          .height = size(pose, 1),
          .width = size(pose, 2),
          .types = size(pose, 3),
          .rows = windows(0),
          .columns = windows(1),
          .kernel_height = size(weight, 0),
          .kernel_width = size(weight, 1),
          .stride = static_cast<int>(stride)};
}

// Holds the contiguous tensors that its kernels point into. An iteration's Gaussians and moments are history[step].
class DeviceRouting {
 public:
  DeviceRouting(const at::Tensor& pose, const at::Tensor& activation, const at::Tensor& weight,
                const OptionalTensor& beta_u, const OptionalTensor& beta_a, const OptionalTensor& coordinates,
                at::ArrayRef<double> priors, int64_t stride, const at::Tensor& history)
      : pose_(aligned(pose)),
        activation_(activation.contiguous()),
        weight_(aligned(weight)),
        beta_u_(dense_or_undefined(beta_u)),
        beta_a_(dense_or_undefined(beta_a)),
        coordinates_(dense_or_undefined(coordinates)),
        history_(aligned(history)),
        priors_(priors),
        windows_(windows_of(pose, weight, stride)),
        softmax_sums_(pose.new_empty({windows_.parents > cuda::kWarp ? windows_.count : 0, windows_.children, 4})) {}

  void forward(const at::Tensor& mean, const at::Tensor& mass, const at::Tensor& evidence) const {
    const int64_t last = history_.size(0) - 1;
    cuda::SweepArguments arguments = sweep_arguments(tiles());
    const at::Tensor partial = empty_partial(arguments);
    const auto iterate = [&](int64_t step, ParentRows* next) {
      sweep<false>(arguments, step, partial);
      launch(cuda::GaussianUpdate{rule(step, partial), moments(step), next, values_of(mean), values_of(mass),
                                  values_of(evidence)},
             pose_.device());
    };
    history_[0][0].zero_();
    if (is_em()) iterate(0, gaussians(0));  // Only to find a centre near the mean.
    for (int64_t step = 0; step <= last; ++step) iterate(step, step < last ? gaussians(step + 1) : nullptr);
  }

  MatrixResults backward(const at::Tensor& of_mean, const at::Tensor& of_mass, const at::Tensor& of_evidence) const {
    const int64_t last = history_.size(0) - 1;
    cuda::SweepArguments arguments = sweep_arguments(backward_slabs());
    const at::Tensor partial = empty_partial(arguments);
    const at::Tensor grad_moments = pose_.new_empty(history_.sizes().slice(2));
    const at::Tensor of_poses = pose_.new_empty({windows_.count, windows_.children, kernels::kPose});
    const at::Tensor of_activations = pose_.new_empty({windows_.count, windows_.children});
    const at::Tensor of_weight = pose_.new_empty({arguments.slabs, weight_.numel()});
    const at::Tensor of_betas = pose_.new_empty({last + 1, is_em() ? 2 : 0, windows_.count, windows_.parents});
    arguments.grad_moments = values_of<ParentRows>(grad_moments);
    arguments.grad_poses = values_of<Quad>(of_poses);
    arguments.grad_activations = values_of(of_activations);
    arguments.grad_weight = values_of<Quad>(of_weight);
    for (int64_t step = last; step >= 0; --step) {
      const auto if_last = [&](const at::Tensor& grad) { return step == last ? values_of(grad) : nullptr; };
      launch(cuda::GaussianGradient{rule(step, step < last ? partial : at::Tensor()), moments(step), if_last(of_mean),
                                    if_last(of_mass), if_last(of_evidence), values_of<ParentRows>(grad_moments),
                                    values_of(of_betas[step])},
             pose_.device());
      arguments.accumulates = step < last;
      sweep<true>(arguments, step, partial);
    }
    const at::Tensor grad_pose = pose_.new_empty(pose_.sizes());
    const at::Tensor grad_activation = pose_.new_empty(activation_.sizes());
    launch(cuda::FoldWindows{windows_, activation_.numel(), arguments.grad_poses, arguments.grad_activations,
                             values_of<Quad>(grad_pose), values_of(grad_activation)},
           pose_.device());
    return {grad_pose, grad_activation, sum_of_parts(of_weight).view(weight_.sizes()),
            of_betas.sum(at::IntArrayRef{0, 2})};
  }

 private:
  static constexpr int kNarrow = 16;  // With no more parents than this, a warp takes two windows.

  bool is_em() const { return priors_.empty(); }
  bool is_narrow() const { return windows_.parents <= kNarrow; }
  int64_t tiles() const { return ceil_div(windows_.count, cuda::kMostThreads / (is_narrow() ? kNarrow : cuda::kWarp)); }
  ParentRows* gaussians(int64_t step) const {
    return values_of<ParentRows>(history_) + 2 * step * windows_.count * windows_.parents;
  }
  ParentRows* moments(int64_t step) const { return gaussians(step) + windows_.count * windows_.parents; }

  // Each slab of windows has its own copy of the weights' gradient, and each part of the children its own of the
  // Gaussians'. For a given number of blocks, the two take least memory when they take the same.
  int64_t backward_slabs() const {
    const double ratio = static_cast<double>(windows_.count * cuda::kParentFloats) /
                         static_cast<double>(windows_.children * kernels::kPose);
    const double slabs = std::min<double>(cuda::kEnoughBlocks, std::sqrt(cuda::kEnoughBlocks * ratio));
    return ceil_div(tiles(), std::max<int64_t>(1, std::llround(static_cast<double>(tiles()) / slabs)));
  }

  cuda::SweepArguments sweep_arguments(int64_t slabs) const {
    constexpr int64_t kLeastPart = 8;
    const int64_t part_size = ceil_div(windows_.children, parts_for(windows_.children, slabs));
    return {.windows = windows_,
            .pose = values_of<Quad>(pose_),
            .activation = values_of(activation_),
            .weight = values_of<Quad>(weight_),
            .coordinates = values_of(coordinates_),
            .slabs = static_cast<int>(slabs),
            .part_size = static_cast<int>(std::max(part_size, kLeastPart)),
            .softmax_sums = values_of<cuda::SoftmaxSums>(softmax_sums_)};
  }

  at::Tensor empty_partial(const cuda::SweepArguments& of) const {
    return pose_.new_empty({of.blocks() / of.slabs, windows_.count, windows_.parents, cuda::kParentFloats});
  }

  template <bool kBackward>
  void sweep(cuda::SweepArguments arguments, int64_t step, const at::Tensor& partial) const {
    arguments.gaussians = gaussians(step);
    arguments.even = step == 0;
    arguments.partial = values_of<ParentRows>(partial);
    if (is_narrow()) return launch(cuda::MatrixSweep<kNarrow, kBackward>{arguments}, pose_.device());
    launch(cuda::MatrixSweep<cuda::kWarp, kBackward>{arguments}, pose_.device());
  }

  cuda::GaussianRule rule(int64_t step, const at::Tensor& partial) const {
    const auto prior = [&](size_t which) { return static_cast<float>(is_em() ? 0 : priors_[which]); };
    return {.count = windows_.count * windows_.parents,
            .parents = windows_.parents,
            .prior_mass = is_em() ? static_cast<float>(kernels::kLeastMass) : prior(1),
            .beta_u = values_of(beta_u_),
            .beta_a = values_of(beta_a_),
            .parents_per_child = static_cast<float>(windows_.parents) / static_cast<float>(windows_.children),
            .inverse_temperature = static_cast<float>(em_inverse_temperature(step + 1)),
            .alpha0 = prior(0),
            .nu0 = prior(2),
            .gaussians = gaussians(step),
            .parts = partial.defined() ? partial.size(0) : 0,
            .partial = values_of<ParentRows>(partial)};
  }

  NoAutocast no_autocast_;
  at::Tensor pose_;
  at::Tensor activation_;
  at::Tensor weight_;
  at::Tensor beta_u_;
  at::Tensor beta_a_;
  at::Tensor coordinates_;
  at::Tensor history_;
  at::ArrayRef<double> priors_;
  cuda::MatrixWindows windows_;
  at::Tensor softmax_sums_;
};

MatrixResults matrix_routing_forward_cuda(const at::Tensor& pose, const at::Tensor& activation,
                                          const at::Tensor& weight, const OptionalTensor& beta_u,
                                          const OptionalTensor& beta_a, const OptionalTensor& coordinates,
                                          at::ArrayRef<double> priors, int64_t iterations, int64_t stride) {
  const auto [mean, mass, evidence, history] =
      empty_matrix_results(pose, activation, weight, beta_u, beta_a, coordinates, priors, iterations, stride);
  DeviceRouting(pose, activation, weight, beta_u, beta_a, coordinates, priors, stride, history)
      .forward(mean, mass, evidence);
  return {mean, mass, evidence, history};
}

MatrixResults matrix_routing_backward_cuda(const OptionalTensor& grad_pose, const OptionalTensor& grad_mass,
                                           const OptionalTensor& grad_evidence, const at::Tensor& history,
                                           const at::Tensor& pose, const at::Tensor& activation,
                                           const at::Tensor& weight, const OptionalTensor& beta_u,
                                           const OptionalTensor& beta_a, const OptionalTensor& coordinates,
                                           at::ArrayRef<double> priors, int64_t stride) {
  return DeviceRouting(pose, activation, weight, beta_u, beta_a, coordinates, priors, stride, history)
      .backward(dense_or_undefined(grad_pose), dense_or_undefined(grad_mass), dense_or_undefined(grad_evidence));
}

}  // namespace

// CPU tensors come here only when the host stands in for the device.
TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  for (const c10::DispatchKey device : {c10::DispatchKey::CUDA, c10::DispatchKey::CPU}) {
    library.impl("_matrix_routing_forward", device, &matrix_routing_forward_cuda);
    library.impl("_matrix_routing_backward", device, &matrix_routing_backward_cuda);
  }
}

}  // namespace flashcaps::ops
