// Files of a Hugging Face repository, "OWNER/NAME", in the cache that huggingface_hub keeps. Each is safetensors or
// JSON.
#pragma once

#include "io/files.h"

namespace flashcaps::io {

inline constexpr const char* kHubWeights = "model.safetensors";

// Nothing unless a sound copy is there.
std::optional<Path> cached_hub_file(const std::string& repository, const std::string& name);
// Downloads it if need be. Throws NotOnServer if the repository has no such file.
Path hub_file(const std::string& repository, const std::string& name);

}  // namespace flashcaps::io
