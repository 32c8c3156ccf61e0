#pragma once

#include <ATen/core/Tensor.h>

#include "config/options.h"

namespace flashcaps::devices {

// Sets the thread count, unless it is 0, and finds the device: "auto", "cpu", "cuda[:N]", or the name of a back
// end that the process has registered with PyTorch.
at::Device start_compute(const std::string& device, int64_t threads);

// "cuda (NVIDIA H100)"
std::string describe_device(at::Device device);

// Equal in all processes, on any machine, that use the same one.
std::string identity_of(at::Device accelerator);

// In bytes.
double available_memory(at::Device device);

// kAuto becomes bf16 where the hardware multiplies it, and fp32 elsewhere.
config::Precision resolve_precision(config::Precision precision, at::Device device);

// kAuto becomes the fastest for this CPU. A GPU takes no notice of it, so its models get the one that is nearest to
// fp32.
config::BackbonePrecision resolve_precision(config::BackbonePrecision precision, at::Device device);

// While one lives, this thread's convolutions and linear layers run in bf16, or not.
class Autocast {
 public:
  Autocast(at::Device device, bool bf16);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  at::DeviceType device_;
  bool was_enabled_;
  at::ScalarType earlier_type_;
};

}  // namespace flashcaps::devices
