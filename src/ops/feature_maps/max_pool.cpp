#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/feature_maps/cuda.h"
#include "ops/feature_maps/feature_maps.h"
#include "ops/feature_maps/views.h"
#include "ops/second_order.h"

namespace flashcaps::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

at::Tensor twin(const at::Tensor& x, bool keep_edge) {
  return at::max_pool2d(x, both(2), both(2), both(0), both(1), keep_edge);
}

kernels::PoolCall pool_call(const at::Tensor& x, const at::Tensor& output) {
  return {map_shape(x), map_shape(output), values(x), values(output)};
}

// The backward finds the largest values again, which is faster than storing their places.
struct MaxPool : torch::autograd::Function<MaxPool> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, bool keep_edge) {
    const auto half = [&](int64_t axis) { return (x.size(axis) + (keep_edge ? 1 : 0)) / 2; };
    at::Tensor output =
        at::empty({x.size(0), x.size(1), half(2), half(3)}, x.options(), at::MemoryFormat::ChannelsLast);
    if (suits_cuda_map_kernels(x)) {
      max_pool_cuda(x, output.sizes(), {}, output);
    } else {
      kernels::max_pool_forward(pool_call(x, output), parallel_for);
    }
    context->save_for_backward({x, output});
    context->saved_data["keep_edge"] = keep_edge;
    return output;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grad_outputs) {
    const variable_list saved = context->get_saved_variables();
    const auto& [x, output] = std::tie(saved[0], saved[1]);
    const bool keep_edge = context->saved_data["keep_edge"].toBool();
    if (needs_twin_gradients(grad_outputs[0]))
      return differentiable_gradients({x, {}}, grad_outputs[0],
                                      [&](const variable_list& of) { return twin(of[0], keep_edge); });
    const bool covers_all = 2 * output.size(2) >= x.size(2) && 2 * output.size(3) >= x.size(3);
    const at::Tensor grad = covers_all ? at::empty_like(x) : at::zeros_like(x);
    if (x.is_cuda() || suits_cuda_map_kernels(x)) {
      max_pool_cuda(x, output.sizes(), grad_outputs[0], grad);
    } else {
      kernels::max_pool_backward(pool_call(x, output), values(channels_last(grad_outputs[0])), values(grad),
                                 parallel_for);
    }
    return {grad, {}};
  }
};

}  // namespace

at::Tensor max_pool(const at::Tensor& x, bool keep_edge) {
  if (!(suits_map_kernels(x) || suits_cuda_map_kernels(x)) || std::min(x.size(2), x.size(3)) < 2)
    return twin(x, keep_edge);
  return MaxPool::apply(x, keep_edge);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) { library.def("_max_pool(Tensor x, bool keep_edge) -> Tensor", &max_pool); }

}  // namespace flashcaps::ops
