#pragma once

#include <ATen/core/Tensor.h>

#include "io/files.h"

namespace flashcaps::io {

struct SoundFacts {
  int64_t frames;
  int64_t channels;
  int64_t rate;  // Frames a second.
};

// From the file's header alone.
SoundFacts sound_facts(const Path& path);
// -> float [count,channels], from -1 to 1 unless the file holds floats.
at::Tensor read_sound(const Path& path, int64_t first, int64_t count);

}  // namespace flashcaps::io
