#include "ops/back_ends.h"

#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <atomic>
#include <map>
#include <mutex>

#include "kernels/cuda/launch.h"
#include "ops/support.h"

namespace flashcaps::ops {
namespace {

constexpr bool kHasCudaKernels = FLASHCAPS_WITH_CUDA != 0;
#ifdef FLASHCAPS_WITHOUT_HIGHWAY
constexpr bool kHasCpuKernels = false;
#else
constexpr bool kHasCpuKernels = true;
#endif

CudaKernels parse(std::string_view word) {
  if (word.empty()) return kHasCudaKernels ? CudaKernels::kOn : CudaKernels::kOff;
  if (word == "off" || word == "0") return CudaKernels::kOff;
  if (word == "host") return CudaKernels::kOnHost;
  TORCH_CHECK_VALUE(word == "on" || word == "1", "FLASHCAPS_CUDA_KERNELS must be off, on or host, got '", word, "'");
  TORCH_CHECK_VALUE(kHasCudaKernels,
                    "this flashcaps has no CUDA kernels; unset FLASHCAPS_CUDA_KERNELS, or build with nvcc on the path");
  return CudaKernels::kOn;
}

std::atomic<CudaKernels>& current_choice() {
  static std::atomic<CudaKernels> choice = [] {
    const char* word = std::getenv("FLASHCAPS_CUDA_KERNELS");
    return parse(word == nullptr ? "" : word);
  }();
  return choice;
}

// PyTorch may be built for an older CUDA than we are, and so run where our kernels cannot.
bool runs_our_kernels([[maybe_unused]] at::Device gpu) {
#if FLASHCAPS_WITH_CUDA
  static std::mutex mutex;
  static std::map<int, const char*> failures;
  const std::scoped_lock lock(mutex);
  const auto [found, is_new] = failures.try_emplace(gpu.index());
  if (is_new) {
    const c10::DeviceGuard on_device(gpu);
    found->second = kernels::cuda::try_device(gpu.index());
    if (found->second != nullptr) {
      TORCH_WARN(gpu, " takes slower, plain operators, since the kernels cannot run: ", found->second);
    }
  }
  return found->second == nullptr;
#else
  return false;
#endif
}

}  // namespace

CudaKernels cuda_kernels() { return current_choice(); }

bool runs_cuda_kernels(at::Device device) {
  if (device.is_cpu()) return cuda_kernels() == CudaKernels::kOnHost;
  return device.is_cuda() && cuda_kernels() == CudaKernels::kOn && runs_our_kernels(device);
}

bool is_fused(at::TensorList inputs) {
  const at::Tensor& input = inputs.front();
  if (input.scalar_type() != at::kFloat || std::ranges::any_of(inputs, needs_twin)) return false;
  return (input.is_cpu() && kHasCpuKernels) || runs_cuda_kernels(input.device());
}

bool is_fused_on_cpu(at::TensorList inputs) {
  return inputs.front().is_cpu() && cuda_kernels() != CudaKernels::kOnHost && is_fused(inputs);
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("_use_cuda_kernels(str choice) -> ()", [](std::string_view word) { current_choice() = parse(word); });
}

}  // namespace flashcaps::ops
