// Compressed files and archives. Both are unpacked once, into the cache.
#pragma once

#include <functional>

#include "io/files.h"

namespace flashcaps::io {

// Gives `take` a file's contents piece by piece, without its gzip, bzip2, xz or zstd compression, if it has any.
void read_uncompressed(const Path& path, const std::function<void(std::string_view)>& take);

// A file with those contents: `path` itself if it is not compressed.
Path uncompressed(const Path& path);

// A zip, or a tar with or without compression.
bool is_archive(const Path& path);

// A folder with the archive's files. It holds no links, so nothing can land outside it.
Path unpacked(const Path& archive);

}  // namespace flashcaps::io
