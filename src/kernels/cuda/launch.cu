#include <cuda_runtime.h>

#include "kernels/cuda/gaussians.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/matrix_sweep.h"
#include "kernels/cuda/max_pool.h"
#include "kernels/cuda/norm_gelu.h"
#include "kernels/cuda/residual_norm.h"
#include "kernels/cuda/squash.h"
#include "kernels/cuda/vote_gradients.h"
#include "kernels/cuda/votes.h"

namespace flashcaps::kernels::cuda {
namespace {

constexpr int kUsualSharedBytes = 48 << 10;  // More must be asked for.
constexpr int kMostSharedBytes = 64 << 10;   // On Turing, the oldest that we build for.

template <class Kernel>
__global__ void __launch_bounds__(kMostThreads, Kernel::kBlocksTogether)
    run_blocks(const __grid_constant__ Kernel kernel) {
  extern __shared__ Quad memory[];
  kernel(Block{static_cast<int>(blockIdx.x), static_cast<int>(blockDim.x)},
         *reinterpret_cast<typename Kernel::Shared*>(memory));
}

const char* failure_of(cudaError_t status) {
  cudaGetLastError();  // Otherwise the next call would report it again.
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace

template <class Kernel>
const char* launch(const Kernel& kernel, int device, void* stream) {
  constexpr int kSharedBytes = sizeof(typename Kernel::Shared);
  static_assert(kSharedBytes <= kMostSharedBytes);
  // This library has its own copy of the runtime, beside PyTorch's.
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess && kSharedBytes > kUsualSharedBytes)
    status = cudaFuncSetAttribute(run_blocks<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  if (status != cudaSuccess) return failure_of(status);
  run_blocks<<<kernel.blocks(), kernel.threads(), kSharedBytes, static_cast<cudaStream_t>(stream)>>>(kernel);
  return failure_of(cudaPeekAtLastError());
}

const char* try_device(int device) {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaSetDevice(device);
  return failure_of(status == cudaSuccess ? cudaFuncGetAttributes(&attributes, run_blocks<Squash>) : status);
}

template const char* launch(const VoteSums&, int, void*);
template const char* launch(const Agreement<1>&, int, void*);
template const char* launch(const Agreement<2>&, int, void*);
template const char* launch(const VoteGradients&, int, void*);
template const char* launch(const Squash&, int, void*);
template const char* launch(const SquashGradient&, int, void*);
template const char* launch(const MatrixSweep<16, false>&, int, void*);
template const char* launch(const MatrixSweep<32, false>&, int, void*);
template const char* launch(const MatrixSweep<16, true>&, int, void*);
template const char* launch(const MatrixSweep<32, true>&, int, void*);
template const char* launch(const FoldWindows&, int, void*);
template const char* launch(const GaussianUpdate&, int, void*);
template const char* launch(const GaussianGradient&, int, void*);
template const char* launch(const MaxPool&, int, void*);
template const char* launch(const NormSums<false>&, int, void*);
template const char* launch(const NormSums<true>&, int, void*);
template const char* launch(const NormTotals&, int, void*);
template const char* launch(const NormApply<false>&, int, void*);
template const char* launch(const NormApply<true>&, int, void*);
template const char* launch(const ResidualNorm&, int, void*);

}  // namespace flashcaps::kernels::cuda
