#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "kernels/cpu/support.h"

namespace flashcaps::ops {

// A kernels::ParallelFor on PyTorch's threads.
void parallel_for(int64_t count, const kernels::RangeBody& body);

inline const float* floats(const at::Tensor& contiguous) { return contiguous.const_data_ptr<float>(); }

// From the CPU, without waiting for the work that the device has queued.
at::Tensor upload(const at::Tensor& tensor, at::Device device);

// Routing computes in fp32 at least. Its results have the inputs' type, unless autocast is on.
struct RoutingTypes {
  at::ScalarType work;
  at::ScalarType result;
};
// Throws unless the inputs are floating-point, on one device, and without autocast of one type.
RoutingTypes routing_types(const char* name, at::TensorList inputs);

// While one lives, this thread's operators run as their plain-ATen twins, so that a trace holds only standard
// operators.
class UseTwins {
 public:
  UseTwins();
  ~UseTwins();
  UseTwins(const UseTwins&) = delete;
  UseTwins& operator=(const UseTwins&) = delete;

  static bool active();
};

// While one lives, autocast leaves this thread's operators alone.
class NoAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autocast_dispatch_keyset};
};

}  // namespace flashcaps::ops
