#include "devices/compute.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <dlfcn.h>
#include <fmt/ranges.h>
#include <sys/utsname.h>

#include <mutex>
#include <regex>

#include "base/errors.h"
#include "base/machine.h"
#include "devices/gpu_driver.h"
#include "kernels/cpu/simd_targets.h"

namespace flashcaps::devices {
namespace {

// PyTorch's CUDA libraries take longer to load than all else, so they are not linked, and wait for a driver.
int64_t count_gpus() {
  if (gpu_driver()) dlopen("libtorch.so", RTLD_LAZY | RTLD_GLOBAL);
  return at::hasCUDA() ? static_cast<int64_t>(at::getNumGPUs()) : 0;
}

// The cause and the cure, when PyTorch sees no GPU.
std::string why_no_gpu() {
  const std::optional<GpuDriver>& driver = gpu_driver();
  if (!driver) return "there is no NVIDIA driver. Install one, or in a container pass --gpus all to docker";
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"); visible != nullptr && driver->gpus.empty())
    return fmt::format("CUDA_VISIBLE_DEVICES={:?} hides every GPU. Unset it", std::string(visible));
  if (driver->gpus.empty()) {
    return fmt::format(
        "NVIDIA's driver finds no GPU{}. Check it with nvidia-smi; after an update of the driver, restart",
        driver->failure.empty() ? "" : fmt::format(" ({})", driver->failure));
  }
  const std::string& gpu = driver->gpus.front().name;
  const bool has_cuda = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  if (!has_cuda) {
    return fmt::format(
        "this PyTorch is built for the CPU alone, so it cannot use your {}. Install the flashcaps wheel "
        "beside a CUDA build of PyTorch, as docs/install.md shows",
        gpu);
  }
  const int64_t needed = at::detail::getCUDAHooks().versionCUDART();
  if (driver->cuda_version / 1000 < needed / 1000) {
    return fmt::format(
        "this PyTorch needs CUDA {}, and the driver of your {} runs only CUDA {}. Update the driver, or "
        "install a build of this PyTorch for CUDA {}",
        needed / 1000, gpu, driver->cuda_version / 1000, driver->cuda_version / 1000);
  }
  return fmt::format(
      "PyTorch cannot start CUDA on your {}. For its reason, run: python -c 'import torch; "
      "torch.cuda.init()'",
      gpu);
}

// PyTorch also counts a GPU that its build has no code for, and only a kernel tells. The cause and the cure, if one
// fails.
std::optional<std::string> why_unusable(at::Device device) {
  try {
    at::ones({1}, device).add_(1).cpu();
    return std::nullopt;
  } catch (const c10::Error& error) {
    const std::string message = error.what_without_backtrace();
    if (message.find("no kernel image") == std::string::npos) return message.substr(0, message.find('\n'));
    constexpr int kTuring = 7;
    const GpuDriver::Gpu& gpu = gpu_driver().value().gpus.at(std::max<int>(device.index(), 0));
    return fmt::format("this PyTorch has no code for your {}. Install its build for CUDA {}", gpu.name,
                       gpu.compute_capability <= kTuring ? "12.6, which runs on older GPUs" : "13 or later");
  }
}

// A device without a number is the current one. This also starts it.
at::DeviceIndex index_of(at::Device device) { return at::empty({1}, device).device().index(); }

const GpuDriver::Gpu& gpu_of(at::Device device) { return gpu_driver().value().gpus.at(index_of(device)); }

}  // namespace

at::Device start_compute(const std::string& device, int64_t threads) {
  if (threads > 0) at::set_num_threads(static_cast<int>(threads));
  if (c10::is_privateuse1_backend_registered() && device == c10::get_privateuse1_backend()) return at::kPrivateUse1;
  if (!std::regex_match(device, std::regex(R"(auto|cpu|cuda(:\d|:[1-9]\d)?)"))) {
    throw UsageError("device must be auto, cpu or cuda[:N], got '{}'", device);
  }
  if (device == "cpu") return at::kCPU;
  const int64_t gpus = count_gpus();
  const at::Device chosen(device == "auto" ? "cuda" : device);
  if (gpus > 0 && chosen.index() >= gpus)
    throw Error("cannot use {}: there are {} GPUs, numbered from 0", device, gpus);
  const std::optional<std::string> obstacle = gpus == 0 ? why_no_gpu() : why_unusable(chosen);
  if (!obstacle) return chosen;
  if (device != "auto") throw Error("cannot use {}: {}; or pass --device cpu", device, *obstacle);
  static std::once_flag warned;
  if (gpu_driver())
    std::call_once(warned, [&] { warn(fmt::format("using the CPU, since {}; or pass --device cpu", *obstacle)); });
  return at::kCPU;
}

std::string describe_device(at::Device device) {
  if (device.is_cuda()) return fmt::format("{} ({})", device.str(), gpu_of(device).name);
  if (!device.is_cpu()) return device.str();
  return fmt::format("cpu ({}), {} threads", cpu_name(), at::get_num_threads());
}

std::string identity_of(at::Device accelerator) {
  if (accelerator.is_cuda()) return fmt::format("{:02x}", fmt::join(gpu_of(accelerator).uuid, ""));
  utsname machine{};
  uname(&machine);
  return fmt::format("{}:{}", machine.nodename, index_of(accelerator));
}

double available_memory(at::Device device) {
  if (device.is_cpu()) return memory_limit();
  const at::DeviceIndex index = index_of(device);
  c10::DeviceAllocator& allocator = *c10::getDeviceAllocator(device.type());
  const c10::CachingDeviceAllocator::DeviceStats own = allocator.getDeviceStats(index);
  // What this process has freed stays in its cache.
  const int64_t cached = own.reserved_bytes.front().current - own.allocated_bytes.front().current;
  return static_cast<double>(allocator.getMemoryInfo(index).first + cached);
}

config::Precision resolve_precision(config::Precision precision, at::Device device) {
  using enum config::Precision;
  constexpr int kAmpere = 8;
  const bool native =
      device.is_cuda() ? gpu_of(device).compute_capability >= kAmpere : device.is_cpu() && kernels::bf16_speed_up() > 1;
  if (precision == kAuto) return native ? kBf16 : kFp32;
  if (precision == kBf16 && !native)
    warn(fmt::format("this {} has no bf16 arithmetic; --precision fp32 is faster", device.is_cpu() ? "CPU" : "GPU"));
  return precision;
}

config::BackbonePrecision resolve_precision(config::BackbonePrecision precision, at::Device device) {
  using enum config::BackbonePrecision;
  if (precision != kAuto) return precision;
  const int bits = kernels::fastest_integer_bits();
  return bits == 0 ? kFp32 : bits == 8 && device.is_cpu() ? kInt8 : kInt16;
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

}  // namespace flashcaps::devices
