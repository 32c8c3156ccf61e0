#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "kernels/cpu/support.h"

namespace flashcaps::ops {

// On PyTorch's threads.
extern const kernels::ParallelFor parallel_for;

using OptionalTensor = std::optional<at::Tensor>;

inline OptionalTensor if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

inline const float* floats(const at::Tensor& contiguous) { return contiguous.const_data_ptr<float>(); }

template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

// A size for both axes. LibTorch takes one number for that, but ONNX's exporter does not.
constexpr std::array<int64_t, 2> both(int64_t size) { return {size, size}; }

// x + epsilon, as a divisor, for x ≥ 0. ONNX's exporter drops a term of 1e-8 or less as zero, but it keeps the bound.
inline at::Tensor above_zero(const at::Tensor& x, double epsilon) { return x.add(epsilon).clamp_min(epsilon); }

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

// Whether twins are asked for, or this input is under torch.func or forward-mode differentiation, which fused operators
// know nothing of.
bool needs_twin(const at::Tensor& input);

// While one lives, autocast leaves this thread's operators alone.
class NoAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autocast_dispatch_keyset};
};

}  // namespace flashcaps::ops
