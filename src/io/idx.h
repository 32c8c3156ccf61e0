#pragma once

#include "io/array.h"

namespace flashcaps::io {

// The format of MNIST. `name` is for messages.
Array parse_idx(const Bytes& file, const std::string& name);

}  // namespace flashcaps::io
