#pragma once

#include "io/files.h"

namespace flashcaps::io {

// A folder in the cache with a .npy file for each numeric array in a MATLAB file.
Path mat_as_npy_folder(const Path& path);

}  // namespace flashcaps::io
