#pragma once

#include "io/array.h"

namespace flashcaps::io {

// CIFAR's binary records, as "images" [count,32,32,3] and "labels" [count]. `label_bytes` is 1 for CIFAR-10 and 2 for
// CIFAR-100; the other is taken if only its records fit the file.
NamedArrays parse_cifar(const Bytes& file, const std::string& name, int64_t label_bytes);

}  // namespace flashcaps::io
