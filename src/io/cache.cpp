#include "io/cache.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/hash.h"
#include "base/machine.h"

namespace flashcaps::io {

namespace fs = std::filesystem;

Path cache_folder(const std::string& part) {
  const Path root = environment("FLASHCAPS_DATA").value_or(Path(g_get_user_cache_dir()) / "flashcaps" / "data");
  try {
    make_folder(root / part);
  } catch (const Error& error) {
    throw Error("{}; set FLASHCAPS_DATA to a folder for the cache", error.what());
  }
  return root / part;
}

std::string cache_name(const Path& source) {
  return fmt::format("{:016x}", hash_bytes(fs::canonical(source).native()));
}

uint64_t file_stamp(const Path& path) {
  struct stat status{};  // Stays zero for a missing file, whose reader will say so.
  stat(path.c_str(), &status);
  const std::array<int64_t, 5> facts{status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
  return hash_bytes(bytes_of(facts.data(), facts.size()), status.st_ino);
}

CacheLock::CacheLock(const Path& entry)
    : descriptor_(open(Path(entry).concat(".lock").c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) {
    throw SystemError(errno, "cannot write in {}: {}; set FLASHCAPS_DATA to a folder for the cache",
                      entry.parent_path().string(), std::strerror(errno));
  }
  flock(descriptor_, LOCK_EX);
}

CacheLock::~CacheLock() { close(descriptor_); }

Path derived_from(const Path& source, const std::function<void(const Path&)>& make) {
  const Path entry = cache_folder("unpacked") / cache_name(source);
  const Path current = entry / fmt::format("{:016x}", file_stamp(source));
  const Path name = fs::canonical(source).filename();
  const CacheLock lock(entry);
  if (fs::exists(current / name)) return current / name;
  fs::remove_all(entry);
  make_folder(entry / "partial");
  try {
    make(entry / "partial" / name);
  } catch (...) {
    fs::remove_all(entry);
    throw;
  }
  // One wait for the disk, rather than one for each file.
  const int folder = open(entry.c_str(), O_DIRECTORY | O_CLOEXEC);
  syncfs(folder);
  close(folder);
  fs::rename(entry / "partial", current);
  return current / name;
}

ExpansionLimit::ExpansionLimit(const Path& source)
    : name_(source.string()), limit_((512 << 20) + 100 * static_cast<double>(fs::file_size(source))) {}

void ExpansionLimit::add(double bytes) {
  total_ += bytes;
  if (total_ <= limit_) return;
  throw Error("{} unpacks to more than {}, the limit for its size; if it is sound, unpack it or save it uncompressed",
              name_, format_bytes(limit_));
}

}  // namespace flashcaps::io
