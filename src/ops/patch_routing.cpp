#include "ops/patch_routing.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "kernels/cpu/patch_routing.h"
#include "ops/conv2d/inference.h"
#include "ops/feature_maps/views.h"
#include "ops/second_order.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

at::Tensor patch_routing_twin(const at::Tensor& x, const at::Tensor& weight) {
  const at::Tensor votes = at::linear(x.to(weight.scalar_type()), weight).transpose(1, 2);
  return votes.softmax(2) * votes;
}

// Some of a map's channels are read where they lie.
at::Tensor with_even_patches(const at::Tensor& x) {
  return x.stride(2) == 1 && x.stride(0) == x.size(1) * x.stride(1) ? x : x.contiguous();
}

kernels::PatchRoutingCall patch_call(const at::Tensor& x, int64_t classes, const at::Tensor& votes) {
  return {x.size(0),          x.size(1),
          x.size(2),          classes,
          x.const_data_ptr(), x.scalar_type() == at::kHalf,
          x.stride(1),        votes.data_ptr<float>()};
}

// The classes are its last axis.
at::Tensor with_padded_classes(const at::Tensor& values) {
  std::vector<int64_t> sizes = values.sizes().vec();
  sizes.back() = kernels::round_up(sizes.back(), kernels::kPaddedClasses);
  at::Tensor padded = values.new_zeros(sizes);
  padded.narrow(-1, 0, values.size(-1)).copy_(values);
  return padded;
}

struct FusedPatchRouting : torch::autograd::Function<FusedPatchRouting> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight) {
    const at::Tensor padded = with_padded_classes(weight.t());
    const at::Tensor votes = weight.new_empty({x.size(0), x.size(1), padded.size(1)});
    const at::Tensor parts = at::empty_like(votes);
    kernels::patch_routing_forward(patch_call(x, weight.size(0), votes), floats(padded), parts.data_ptr<float>(),
                                   parallel_for);
    context->save_for_backward({x, weight, votes});
    return parts.narrow(2, 0, weight.size(0)).clone(at::MemoryFormat::Contiguous);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    const variable_list saved = context->get_saved_variables();
    const auto& [x, weight, votes] = std::tie(saved[0], saved[1], saved[2]);
    if (needs_twin_gradients(grad_outputs[0])) {
      return differentiable_gradients({x, weight}, grad_outputs[0], [](const variable_list& of) {
        return patch_routing_twin(of[0], of[1]).transpose(1, 2);
      });
    }
    const NoAutocast no_autocast;
    const at::Tensor gradient = with_padded_classes(grad_outputs[0]);
    const at::Tensor grad_weight = context->needs_input_grad(1) ? weight.new_empty(weight.sizes()) : at::Tensor();
    kernels::patch_routing_backward(patch_call(x, weight.size(0), votes), gradient.data_ptr<float>(),
                                    grad_weight.defined() ? grad_weight.data_ptr<float>() : nullptr, parallel_for);
    if (!context->needs_input_grad(0)) return {{}, grad_weight};
    const at::Tensor grad_x = matrix_product(gradient.narrow(2, 0, weight.size(0)).flatten(0, 1), weight);
    return {grad_x.view(x.sizes()).to(x.scalar_type()), grad_weight};
  }
};

}  // namespace

at::Tensor patch_routing(const at::Tensor& x, const at::Tensor& weight) {
  TORCH_CHECK_VALUE(x.dim() == 3 && weight.dim() == 2 && x.sym_size(2) == weight.sym_size(1),
                    "patch_routing: expected x [batch, patches, channels] and weight [classes, channels], got shapes ",
                    x.sym_sizes(), " and ", weight.sym_sizes());
  const bool is_kept = x.scalar_type() == at::kHalf && weight.scalar_type() == at::kFloat;
  const auto [type, result_type] = routing_types("patch_routing", {is_kept ? weight : x, weight});
  const NoAutocast no_autocast;
  const at::Tensor patches = is_kept ? x : x.to(type), own_weight = weight.to(type);
  if (!kernels_can_read_directly(own_weight) || !kernels_can_read_directly(patches, at::kHalf))
    return patch_routing_twin(patches, own_weight).to(result_type);
  return FusedPatchRouting::apply(with_even_patches(patches), own_weight).transpose(1, 2).to(result_type);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("patch_routing(Tensor x, Tensor weight) -> Tensor", &patch_routing);
}

}  // namespace flashcaps::ops
