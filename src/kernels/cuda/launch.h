// A CUDA kernel here is a struct of pointers and sizes, with a count of threads and a function of the thread's number.
// Threads share nothing and write apart. So results repeat, and a loop on the host can stand in for the device.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define FLASHCAPS_ANYWHERE __host__ __device__
#else
#define FLASHCAPS_ANYWHERE
#endif

namespace flashcaps::kernels::cuda {

// Takes the fastest axis off a thread's number.
FLASHCAPS_ANYWHERE inline int64_t take_axis(int64_t& thread, int64_t size) {
  const int64_t index = thread % size;
  thread /= size;
  return index;
}

// Queues the kernel on a cudaStream_t. Returns null, or what went wrong. Defined only in a build with CUDA.
template <class Kernel>
const char* launch(const Kernel& kernel, int device, void* stream);

}  // namespace flashcaps::kernels::cuda
