// Defined only in a build with CUDA. Each function returns null, or what went wrong.
#pragma once

namespace flashcaps::kernels::cuda {

// Queues the kernel on a cudaStream_t.
template <class Kernel>
const char* launch(const Kernel& kernel, int device, void* stream);

// Fails if the GPU or its driver is too old for this build.
const char* try_device(int device);

}  // namespace flashcaps::kernels::cuda
