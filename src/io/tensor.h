#pragma once

#include <ATen/core/Tensor.h>

#include "io/array.h"

namespace flashcaps::io {

// A contiguous copy of an array of numbers.
at::Tensor to_tensor(const Array& array);

// The array that a contiguous CPU tensor is. It shares the data.
Array to_array(const at::Tensor& tensor);

}  // namespace flashcaps::io
