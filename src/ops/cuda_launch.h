// Runs the kernels of kernels/cuda on tensors. It needs none of PyTorch's CUDA headers, so it is always compiled.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "kernels/cuda/launch.h"
#include "ops/support.h"

namespace flashcaps::ops {

template <class Kernel>
void launch(const Kernel& kernel, at::Device device) {
  if (device.is_cpu()) {
    return parallel_for(kernel.threads(), [&](int64_t begin, int64_t end) {
      for (int64_t thread = begin; thread < end; ++thread) kernel(thread);
    });
  }
  const char* failure = "they are not in this build";
#if FLASHCAPS_WITH_CUDA
  const c10::DeviceGuard on_device(device);
  const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
  failure = kernels::cuda::launch(kernel, device.index(), stream.native_handle());
#endif
  TORCH_CHECK(failure == nullptr, "cannot run the CUDA kernels: ", failure, "; unset FLASHCAPS_CUDA_KERNELS");
}

// The values of a contiguous fp32 tensor, in groups.
template <class Group = float>
Group* values_of(const at::Tensor& dense) {
  return reinterpret_cast<Group*>(dense.data_ptr<float>());
}

// Into how many parts to cut a sum of `length` terms, when each part takes `threads`. It depends on the shapes alone.
inline int64_t parts_for(int64_t length, int64_t threads) {
  constexpr int64_t kEnoughThreads = 1 << 17;
  constexpr int64_t kLeastTerms = 8;
  return std::min(kernels::ceil_div(kEnoughThreads, threads), kernels::ceil_div(length, kLeastTerms));
}

}  // namespace flashcaps::ops
