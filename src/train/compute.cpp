#include "train/compute.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <dlfcn.h>

#include <regex>

#include "base/errors.h"
#include "kernels/cpu/simd_targets.h"

namespace flashcaps::train {
namespace {

// PyTorch's CUDA libraries take longer to load than all else, so they are not linked, and wait for a driver.
int64_t count_gpus() {
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) dlopen("libtorch.so", RTLD_LAZY | RTLD_GLOBAL);
  return at::hasCUDA() ? static_cast<int64_t>(at::getNumGPUs()) : 0;
}

}  // namespace

at::Device start_compute(const std::string& device, int64_t threads) {
  if (threads > 0) at::set_num_threads(static_cast<int>(threads));
  if (!std::regex_match(device, std::regex(R"(auto|cpu|cuda(:\d|:[1-9]\d)?)"))) {
    throw UsageError("device must be auto, cpu or cuda[:N], got '{}'", device);
  }
  if (device == "cpu") return at::kCPU;
  const int64_t gpus = count_gpus();
  if (device == "auto") return gpus > 0 ? at::kCUDA : at::kCPU;
  const at::Device chosen(device);
  if (std::max<int>(chosen.index(), 0) >= gpus) {
    throw Error(
        "cannot use {}: this PyTorch sees {} GPUs; pass --device cpu, or {}", device, gpus,
        gpus > 0 ? "a lower number" : "install NVIDIA's driver and a CUDA build of PyTorch, and build flashcaps again");
  }
  return chosen;
}

std::string resolve_precision(const std::string& precision, at::Device device) {
  const bool native = device.is_cuda() || kernels::bf16_speed_up() > 1;
  if (precision == "auto") return native ? "bf16" : "fp32";
  if (precision == "bf16" && !native) warn("this CPU has no bf16 arithmetic, so fp32 would be faster");
  return precision;
}

Autocast::Autocast(at::Device device, bool bf16)
    : device_(device.is_cuda() ? at::kCUDA : at::kCPU),
      was_enabled_(at::autocast::is_autocast_enabled(device_)),
      earlier_type_(at::autocast::get_autocast_dtype(device_)) {
  at::autocast::set_autocast_enabled(device_, bf16);
  at::autocast::set_autocast_dtype(device_, at::kBFloat16);
}

Autocast::~Autocast() {
  at::autocast::clear_cache();  // It holds bf16 copies of weights that are about to change.
  at::autocast::set_autocast_enabled(device_, was_enabled_);
  at::autocast::set_autocast_dtype(device_, earlier_type_);
}

}  // namespace flashcaps::train
