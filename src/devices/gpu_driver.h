// NVIDIA's driver, asked directly, so that it can be seen even by a PyTorch that cannot use it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace flashcaps::devices {

struct GpuDriver {
  struct Gpu {
    std::string name;
    int compute_capability;  // Its major number: 8 for Ampere.
    std::array<uint8_t, 16> uuid;
  };

  int cuda_version = 0;  // The newest that it runs: 13000 for 13.0.
  std::string failure;   // Why it does not start, if it does not.
  std::vector<Gpu> gpus;
};

// Nothing if no driver is installed.
const std::optional<GpuDriver>& gpu_driver();

}  // namespace flashcaps::devices
