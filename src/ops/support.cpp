#include "ops/support.h"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/empty.h>

#include <atomic>

namespace flashcaps::ops {
namespace {

thread_local int twin_requests = 0;

// Threads claim shrinking ranges rather than equal shares: cores that are shared or of two kinds differ in speed.
void run_in_parallel(int64_t count, const kernels::RangeBody& body) {
  const int64_t threads = std::min<int64_t>(at::get_num_threads(), count);
  if (threads == 1) return body(0, count);
  std::atomic<int64_t> unclaimed = 0;
  at::parallel_for(0, threads, 1, [&](int64_t, int64_t) {
    for (int64_t begin = unclaimed; begin < count;) {
      const int64_t end = begin + kernels::ceil_div(count - begin, 2 * threads);
      if (!unclaimed.compare_exchange_weak(begin, end)) continue;
      body(begin, end);
      begin = end;
    }
  });
}

}  // namespace

constexpr kernels::ParallelFor parallel_for{run_in_parallel, at::get_num_threads};

at::Tensor upload(const at::Tensor& tensor, at::Device device) {
  if (!device.is_cuda()) return tensor.to(device, tensor.scalar_type(), /*non_blocking=*/true);
  // pin_memory() would wake every thread for the copy, which takes longer than a batch's bytes do.
  const at::Tensor pinned = at::empty(tensor.sizes(), tensor.options().pinned_memory(true));
  std::copy_n(static_cast<const char*>(tensor.contiguous().const_data_ptr()), tensor.nbytes(),
              static_cast<char*>(pinned.data_ptr()));
  return pinned.to(device, tensor.scalar_type(), /*non_blocking=*/true);
}

RoutingTypes routing_types(const char* name, at::TensorList inputs) {
  const at::Tensor& first = inputs.front();
  const at::DeviceType device = first.device().type();
  const bool autocast = at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device);
  at::ScalarType work = at::kFloat;
  for (const at::Tensor& input : inputs) {
    TORCH_CHECK_VALUE(input.is_floating_point(), name, ": expected floating-point tensors, got ", input.scalar_type());
    TORCH_CHECK_VALUE(input.device() == first.device(), name, ": expected tensors on one device, got ", first.device(),
                      " and ", input.device());
    TORCH_CHECK_VALUE(autocast || input.scalar_type() == first.scalar_type(), name,
                      ": expected tensors of one type, got ", first.scalar_type(), " and ", input.scalar_type());
    work = at::promote_types(work, input.scalar_type());
  }
  return {work, autocast ? work : first.scalar_type()};
}

UseTwins::UseTwins() { ++twin_requests; }
UseTwins::~UseTwins() { --twin_requests; }
bool UseTwins::active() { return twin_requests > 0; }

bool needs_twin(const at::Tensor& input) {
  const bool is_transformed = c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
  return UseTwins::active() || is_transformed || (input.defined() && input._fw_grad(/*level=*/0).defined());
}

}  // namespace flashcaps::ops
