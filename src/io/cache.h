// The user's cache of downloads, unpacked archives, decoded images, frozen backbones' features and the arrays that
// Python trains on.
#pragma once

#include <functional>

#include "io/files.h"

namespace flashcaps::io {

// A folder of the cache, created if need be.
Path cache_folder(const std::string& part);

// Whether `path` lies in that folder of the cache.
bool is_in_cache(const Path& path, const std::string& part);

// A name for what the cache keeps about `source`.
std::string cache_name(const Path& source, std::string_view kind = "");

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

// A command's use of the cache; they nest. When a thread's outermost one ends, it brings the cache down to its limit:
// it removes the entries that have gone unused for longest, but none that it or a running command has pinned.
class CacheUse {
 public:
  CacheUse();
  ~CacheUse();
  CacheUse(const CacheUse&) = delete;
  CacheUse& operator=(const CacheUse&) = delete;

  // Marks an entry as just used, and keeps it until the outermost use ends. It need not exist yet. An entry of images
  // stands for those of every geometry.
  // A folder of features counts file by file, and its own command keeps only those that it has used.
  void pin(const Path& entry) const;
  double limit() const { return limit_; }  // In bytes.

 private:
  double limit_;
};

// The file or folder that `make` creates from `source` at the path it is given, made again only if either changes.
// It bears the name of `source`, so that messages about its contents make sense. `kind` tells apart several things that
// are made from one source.
Path derived_from(const Path& source, const std::function<void(const Path&)>& make, std::string_view kind = "");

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
