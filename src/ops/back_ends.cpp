#include "ops/back_ends.h"

#include <torch/library.h>

#include <atomic>

#include "ops/support.h"

namespace flashcaps::ops {
namespace {

CudaKernels checked(CudaKernels choice) {
  TORCH_CHECK_VALUE(choice != CudaKernels::kOn || has_cuda_kernels(),
                    "this flashcaps has no CUDA kernels; unset FLASHCAPS_CUDA_KERNELS, or build with nvcc on the path");
  return choice;
}

CudaKernels parse(std::string_view word) {
  if (word == "on" || word == "1") return checked(CudaKernels::kOn);
  if (word == "host") return CudaKernels::kOnHost;
  TORCH_CHECK_VALUE(word.empty() || word == "off" || word == "0",
                    "FLASHCAPS_CUDA_KERNELS must be off, on or host, got '", word, "'");
  return CudaKernels::kOff;
}

std::atomic<CudaKernels>& current_choice() {
  static std::atomic<CudaKernels> choice = [] {
    const char* word = std::getenv("FLASHCAPS_CUDA_KERNELS");
    return parse(word == nullptr ? "" : word);
  }();
  return choice;
}

}  // namespace

CudaKernels cuda_kernels() { return current_choice(); }
void use_cuda_kernels(CudaKernels choice) { current_choice() = checked(choice); }
bool has_cuda_kernels() { return FLASHCAPS_WITH_CUDA != 0; }

bool is_fused(at::TensorList inputs) {
  const at::Tensor& input = inputs.front();
  return input.scalar_type() == at::kFloat && std::ranges::none_of(inputs, needs_twin) &&
         (input.is_cpu() || (input.is_cuda() && cuda_kernels() == CudaKernels::kOn));
}

bool is_fused_on_cpu([[maybe_unused]] at::TensorList inputs) {
#ifdef FLASHCAPS_WITHOUT_HIGHWAY
  return false;
#else
  return inputs.front().is_cpu() && cuda_kernels() != CudaKernels::kOnHost && is_fused(inputs);
#endif
}

TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("_use_cuda_kernels(str choice) -> ()", [](std::string_view word) { use_cuda_kernels(parse(word)); });
}

}  // namespace flashcaps::ops
