#pragma once

#include "io/files.h"

namespace flashcaps::api {

// Checks a file that a flag names, and makes its folder. Called before the work, so that a slip does not waste it.
inline void prepare_output(const io::Path& path, const char* flag, const char* extension) {
  if (path.extension() != extension) throw UsageError("{} must end in {}", flag, extension);
  if (std::filesystem::is_directory(path)) throw Error("{} is a folder", path.string());
  io::make_folder(std::filesystem::absolute(path).parent_path());
}

}  // namespace flashcaps::api
