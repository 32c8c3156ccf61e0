#pragma once

#include "io/files.h"

namespace flashcaps::io {

struct Download {
  std::string url;
  std::string md5;
  bool md5_of_contents = false;  // Without the compression, so that any copy of the same data passes.
};

// Fetches a file unless it is there. It appears only whole and verified. Failures that may pass are tried again.
void download_once(const Download& download, const Path& to);

}  // namespace flashcaps::io
