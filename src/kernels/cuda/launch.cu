#include <cuda_runtime.h>

#include <algorithm>

#include "kernels/cuda/dynamic_routing.h"
#include "kernels/cuda/vote_moments.h"

namespace flashcaps::kernels::cuda {
namespace {

constexpr int kBlock = 128;
constexpr int64_t kMostBlocks = 1 << 20;

template <class Kernel>
__global__ void __launch_bounds__(kBlock) run_threads(const Kernel kernel, int64_t threads) {
  const int64_t stride = int64_t{gridDim.x} * kBlock;
  for (int64_t thread = int64_t{blockIdx.x} * kBlock + threadIdx.x; thread < threads; thread += stride) kernel(thread);
}

}  // namespace

template <class Kernel>
const char* launch(const Kernel& kernel, int device, void* stream) {
  // This library has its own copy of the runtime, beside PyTorch's.
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) {
    const auto blocks = static_cast<unsigned>(std::min((kernel.threads() + kBlock - 1) / kBlock, kMostBlocks));
    run_threads<<<blocks, kBlock, 0, static_cast<cudaStream_t>(stream)>>>(kernel, kernel.threads());
    status = cudaGetLastError();
  }
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

template const char* launch(const Agreement&, int, void*);
template const char* launch(const VoteSums&, int, void*);
template const char* launch(const ChildGradient&, int, void*);
template const char* launch(const MatrixGradient&, int, void*);
template const char* launch(const Quadratic&, int, void*);
template const char* launch(const Moments&, int, void*);
template const char* launch(const PoseGradient&, int, void*);
template const char* launch(const VoteWeightGradient&, int, void*);

}  // namespace flashcaps::kernels::cuda
