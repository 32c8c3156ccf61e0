// Tensors as the kernels of feature maps see them.
#pragma once

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>

#include "kernels/cpu/feature_maps/feature_maps.h"
#include "ops/support.h"

namespace flashcaps::ops {

inline at::Tensor channels_last(const at::Tensor& map) { return map.contiguous(at::MemoryFormat::ChannelsLast); }

// Null for an empty tensor.
inline kernels::Values values(const at::Tensor& tensor) {
  return {tensor.data_ptr(), tensor.scalar_type() == at::kBFloat16};
}

inline kernels::MapShape map_shape(const at::Tensor& map) {
  return {map.size(0), map.size(2), map.size(3), map.size(1)};
}

inline bool is_fp32_or_bf16(at::ScalarType type) { return type == at::kFloat || type == at::kBFloat16; }

// In fp32, or in the kernel's `narrow` type.
inline bool kernels_can_read(const at::Tensor& tensor, at::ScalarType narrow = at::kBFloat16) {
  return tensor.is_cpu() && !needs_twin(tensor) && !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() &&
         tensor.numel() > 0 && (tensor.scalar_type() == at::kFloat || tensor.scalar_type() == narrow);
}

// For kernels that are called without the dispatcher, which a trace or a subclass of Tensor would not see.
inline bool kernels_can_read_directly(const at::Tensor& tensor, at::ScalarType narrow = at::kBFloat16) {
  return !at::isTensorSubclassLike(tensor) && kernels_can_read(tensor, narrow);
}

inline bool suits_map_kernels(const at::Tensor& x) {
  return kernels_can_read_directly(x) && x.dim() == 4 && x.is_contiguous(at::MemoryFormat::ChannelsLast);
}

}  // namespace flashcaps::ops
