#pragma once

#include "io/files.h"

namespace flashcaps::io {

// A folder that is installed beside the library: "weights" or "recipes".
Path shipped_folder(const std::string& name);

}  // namespace flashcaps::io
