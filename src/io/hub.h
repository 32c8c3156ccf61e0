#pragma once

#include "io/files.h"

namespace flashcaps::io {

// The model.safetensors of a Hugging Face repository, "OWNER/NAME", in the cache that huggingface_hub keeps. It is
// downloaded only if no sound copy is there.
Path hub_weights(const std::string& repository);

}  // namespace flashcaps::io
