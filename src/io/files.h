#pragma once

#include <cstdio>
#include <filesystem>
#include <vector>

#include "base/json.h"
#include "io/bytes.h"

namespace flashcaps::io {

using Path = std::filesystem::path;

// Throws an Error that says why `path` cannot be read as a file, if it cannot.
void require_file(const Path& path);

// The whole file, which takes memory only as the system's cache.
Bytes map_file(const Path& path);

// The file that map_file mapped for these bytes; empty for others.
Path mapped_path(const Bytes& bytes);

// Gives back the memory that reading a mapped file has taken. The bytes stay valid. Others than map_file's are left.
void release_pages(const Bytes& bytes);

// A UTF-8 file, mapped, without its byte-order mark.
Bytes map_text(const Path& path);

// The same for a file that should be small: one over 16 MiB is refused.
std::string read_text(const Path& path);
// Its lines, less the space around them.
std::vector<std::string> read_lines(const Path& path);

// A JSON object. Comments are allowed; a key given twice is not.
Json read_json_object(const Path& path);

// Throws unless this build can read `version` of the file's format.
void require_format_version(const Path& path, const Json& version, int newest);

// Whether the folder was new.
bool make_folder(const Path& path);

// A file being written. Every failure throws.
class OutputFile {
 public:
  explicit OutputFile(const Path& path) : OutputFile(path, path, "wb") {}
  static OutputFile appending(const Path& path) { return {path, path, "ab"}; }
  void write(std::string_view bytes);
  uint64_t size() const { return size_; }
  // `durably` waits until the bytes are on the disk.
  void close(bool durably = false);

 protected:
  // `name` is for messages.
  OutputFile(Path path, Path name, const char* mode);
  void check(bool succeeded) const;
  bool is_open() const { return file_ != nullptr; }
  Path path_;
  Path name_;

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  uint64_t size_ = 0;
};

// Ends the name of a file that is still being written.
inline constexpr std::string_view kPartialSuffix = ".partial";

// Replaces a file, or leaves it as it was: a crash, a full disk or a second writer cannot leave half of one.
class AtomicFile : public OutputFile {
 public:
  explicit AtomicFile(const Path& path);
  ~AtomicFile() { std::remove(path_.c_str()); }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void commit();
};

// While one lives, others wait that want to read this file and then replace it.
class UpdateLock {
 public:
  explicit UpdateLock(const Path& path);

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

// Whether an AtomicFile made it. One is left behind only if its process is killed.
bool is_partial_file(const Path& path);

// The folder that holds `path`; "." for a bare name.
Path folder_of(const Path& path);

void write_atomically(const Path& path, const std::vector<std::string_view>& pieces);
void write_json(const Path& path, const Json& value);

}  // namespace flashcaps::io
