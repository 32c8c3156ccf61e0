#include "devices/gpu_driver.h"

#include <dlfcn.h>

#include <array>

namespace flashcaps::devices {
namespace {

std::optional<GpuDriver> ask_driver() {
  constexpr int kComputeCapabilityMajor = 75;  // Of cuda.h's CUdevice_attribute.
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  if (library == nullptr) return std::nullopt;
  // Each function returns 0 on success.
  const auto call = [&]<class... Args>(const char* function, Args... args) {
    const auto found = reinterpret_cast<int (*)(Args...)>(dlsym(library, function));
    return found != nullptr ? found(args...) : -1;
  };
  GpuDriver driver;
  call("cuDriverGetVersion", &driver.cuda_version);
  if (const int status = call("cuInit", 0U); status != 0) {
    const char* name = nullptr;
    call("cuGetErrorName", status, &name);
    driver.failure = name != nullptr ? name : "an unknown error";
    return driver;
  }
  int count = 0;
  call("cuDeviceGetCount", &count);
  for (int index = 0; index < count; ++index) {
    int device = 0;
    int capability = 0;
    std::array<char, 256> name{};
    call("cuDeviceGet", &device, index);
    call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
    call("cuDeviceGetAttribute", &capability, kComputeCapabilityMajor, device);
    call("cuDeviceGetUuid_v2", driver.gpus.emplace_back(name.data(), capability).uuid.data(), device);
  }
  return driver;
}

}  // namespace

const std::optional<GpuDriver>& gpu_driver() {
  static const std::optional<GpuDriver> driver = ask_driver();
  return driver;
}

}  // namespace flashcaps::devices
