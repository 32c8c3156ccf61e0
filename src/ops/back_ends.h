// Which code routes a tensor: the CPU's kernels, the CUDA kernels, or the plain-ATen twin.
#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::ops {

// With kOnHost, CPU tensors run the CUDA kernels' arithmetic, which is how that is tested without a GPU.
enum class CudaKernels : uint8_t { kOff, kOn, kOnHost };

// At first, what FLASHCAPS_CUDA_KERNELS says: "on", the default if they are in this build, "off" or "host". For the
// whole process.
CudaKernels cuda_kernels();
// Whether they take the tensors of this device.
bool runs_cuda_kernels(at::Device device);

// Whether fused kernels take these inputs, which have one type and device, rather than the twin.
bool is_fused(at::TensorList inputs);
// Whether those are the CPU's, which take more forms of routing than the CUDA kernels do.
bool is_fused_on_cpu(at::TensorList inputs);

}  // namespace flashcaps::ops
