// Runs the kernels of kernels/cuda on tensors. It needs none of PyTorch's CUDA headers, so it is always compiled.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <cstring>

#include "kernels/cuda/block.h"
#include "kernels/cuda/launch.h"
#include "ops/support.h"

namespace flashcaps::ops {

template <class Kernel>
void launch(const Kernel& kernel, at::Device device) {
  RECORD_FUNCTION("flashcaps::launch", c10::ArrayRef<const c10::IValue>{});
  if (device.is_cpu()) {
    return parallel_for(kernel.blocks(), [&](int64_t begin, int64_t end) {
      const auto shared = std::make_unique<typename Kernel::Shared>();
      for (int64_t block = begin; block < end; ++block) {
        // As on the device, it starts as rubbish. These bytes are NaN.
        std::memset(static_cast<void*>(shared.get()), 0xff, sizeof(*shared));
        kernel({static_cast<int>(block), kernel.threads()}, *shared);
      }
    });
  }
  const char* failure = "they are not in this build";
#if FLASHCAPS_WITH_CUDA
  const c10::DeviceGuard on_device(device);
  const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
  failure = kernels::cuda::launch(kernel, device.index(), stream.native_handle());
#endif
  TORCH_CHECK(failure == nullptr, "cannot run the CUDA kernels: ", failure, "; set FLASHCAPS_CUDA_KERNELS=off");
}

// The values of a dense tensor, in groups; null if it is undefined.
template <class Group = float>
Group* values_of(const at::Tensor& dense) {
  return dense.defined() ? static_cast<Group*>(dense.data_ptr()) : nullptr;
}

// Whether it is fit for loads of four values. A view may start anywhere.
inline bool is_aligned(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % alignof(kernels::cuda::Quad) == 0;
}

inline at::Tensor aligned(const at::Tensor& tensor, at::MemoryFormat layout = at::MemoryFormat::Contiguous) {
  return tensor.is_contiguous(layout) && is_aligned(tensor) ? tensor : tensor.clone(layout);
}

// The kernels count along each axis in 32 bits.
inline int narrow_count(int64_t count) {
  TORCH_CHECK_VALUE(count <= 1 << 30, "routing on a GPU takes at most 2^30 samples, children or parents, got ", count);
  return static_cast<int>(count);
}

// Into how many parts to cut work of this length, when each part takes `blocks`.
inline int parts_for(int64_t length, int64_t blocks) {
  const int64_t most = std::max<int64_t>(1, kernels::cuda::kEnoughBlocks / blocks);
  return static_cast<int>(kernels::ceil_div(length, kernels::ceil_div(length, most)));
}

// Over the first axis, without a launch if there is one part.
inline at::Tensor sum_of_parts(const at::Tensor& partial) {
  return partial.size(0) == 1 ? partial.squeeze(0) : partial.sum(0);
}

}  // namespace flashcaps::ops
