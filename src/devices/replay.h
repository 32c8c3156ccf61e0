// A training step is hundreds of small kernels, and a fast GPU runs them sooner than the host can queue them. So they
// are recorded once, as a graph, and queued with one call from then on.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace flashcaps::devices {

// Records what `work` queues on the device, without running it. Returns what queues it again.
using Recorder = std::function<std::function<void()>(at::Device device, const std::function<void()>& work)>;
// LibTorch has none that works without linking its CUDA libraries, so the Python package lends PyTorch's. Only before
// any work starts.
void set_recorder(at::DeviceType type, Recorder recorder);

class Replay {
 public:
  using Inputs = std::vector<at::Tensor>;  // Some may be undefined.
  using Work = std::function<at::Tensor(const Inputs&)>;

  explicit Replay(at::Device device) : device_(device) {}

  // Gives work(inputs). For inputs of the same shapes, `work` must queue the same kernels with the same arguments, and
  // must copy nothing to or from the host. Without a recorder for the device, it is simply called.
  at::Tensor operator()(const Inputs& inputs, const Work& work);

 private:
  at::Device device_;
  int64_t calls_ = 0;  // With the shapes of `inputs_`.
  Inputs inputs_;      // What the graph reads.
  at::Tensor result_;  // What it writes.
  std::function<void()> replay_;
};

}  // namespace flashcaps::devices
