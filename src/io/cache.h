// The user's cache of downloads, unpacked archives and decoded images. All of it can be made again, but for
// the arrays that Python trains on.
#pragma once

#include <functional>

#include "io/files.h"

namespace flashcaps::io {

// A folder of the cache, created if need be.
Path cache_folder(const std::string& part);

// A name for what the cache keeps about `source`.
std::string cache_name(const Path& source);

// A number that changes whenever the file does, even if its size and modification time are put back.
uint64_t file_stamp(const Path& path);

// While one lives, other processes wait to work on this entry of the cache.
class CacheLock {
 public:
  explicit CacheLock(const Path& entry);
  ~CacheLock();
  CacheLock(const CacheLock&) = delete;
  CacheLock& operator=(const CacheLock&) = delete;

 private:
  int descriptor_;
};

// The file or folder that `make` creates from `source` at the path it is given, made again only if `source` changes.
// It bears the name of `source`, so that messages about its contents make sense.
Path derived_from(const Path& source, const std::function<void(const Path&)>& make);

// Counts the bytes that a file unpacks to, and throws once they are more than real data would give.
class ExpansionLimit {
 public:
  explicit ExpansionLimit(const Path& source);
  void add(double bytes);

 private:
  std::string name_;
  double limit_;
  double total_ = 0;
};

}  // namespace flashcaps::io
