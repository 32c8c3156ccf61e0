#include "io/files.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <set>

#include "base/text.h"

namespace flashcaps::io {
namespace {

constexpr std::string_view kPartialPrefix = ".flashcaps-";

// Hidden, beside `path`, and no other writer's.
Path partial_file_for(const Path& path) {
  std::random_device random;
  return folder_of(path) / fmt::format("{}{:08x}{:08x}{}", kPartialPrefix, random(), random(), kPartialSuffix);
}

struct Unmap {
  Path path;
  size_t size;
  void operator()(void* start) const { munmap(start, size); }
};

}  // namespace

void require_file(const Path& path) {
  if (access(path.c_str(), R_OK) != 0) throw system_failure("read", path, errno);
  if (!std::filesystem::is_regular_file(path))
    throw SystemError(0, "cannot read {}: it is not a regular file", path.string());
}

Bytes map_file(const Path& path) {
  require_file(path);
  const size_t size = std::filesystem::file_size(path);
  if (size == 0) return {};
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  const int failure = errno;
  close(descriptor);
  if (start == MAP_FAILED) throw system_failure("read", path, failure);
  return {{static_cast<const char*>(start), size}, {start, Unmap{path, size}}};
}

Path mapped_path(const Bytes& bytes) {
  const auto* mapping = std::get_deleter<Unmap>(bytes.owner);
  return mapping != nullptr ? mapping->path : Path();
}

void release_pages(const Bytes& bytes) {
  if (const auto* mapping = std::get_deleter<Unmap>(bytes.owner))
    madvise(const_cast<void*>(bytes.owner.get()), mapping->size, MADV_DONTNEED);
}

Bytes map_text(const Path& path) {
  Bytes text = map_file(path);
  if (const char* end = nullptr; g_utf8_validate_len(text.view.data(), text.view.size(), &end) == 0) {
    throw Error("{}, line {}, is not UTF-8 text; save it as UTF-8", path.string(),
                1 + std::count(&text.view.front(), end, '\n'));
  }
  if (text.view.starts_with("\xEF\xBB\xBF")) text.view.remove_prefix(3);
  return text;
}

std::string read_text(const Path& path) {
  require_file(path);
  if (std::filesystem::file_size(path) > 16 << 20) throw Error("{} is too large: the limit is 16 MiB", path.string());
  return std::string(map_text(path).view);
}

std::vector<std::string> read_lines(const Path& path) {
  const std::string text = read_text(path);
  std::vector<std::string> lines;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    lines.push_back(trimmed(text.substr(start, end - start)));
    start = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  return lines;
}

Json read_json_object(const Path& path) {
  std::set<std::string> keys;
  const auto refuse_repeats = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > 16) throw Error("{} is nested too deeply", path.string());
    if (depth == 1 && event == Json::parse_event_t::key && !keys.insert(parsed).second) {
      throw Error("{} gives {} twice", path.string(), parsed.dump());
    }
    return true;
  };
  try {
    Json value = Json::parse(read_text(path), refuse_repeats, true, true);
    if (!value.is_object()) throw Error("{} must hold a JSON object, not a JSON {}", path.string(), value.type_name());
    return value;
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw Error("{} is not valid JSON: {}", path.string(), message.substr(message.find("] ") + 2));
  }
}

void require_format_version(const Path& path, const Json& version, int newest) {
  if (!version.is_number_integer() || version < 1) throw Error("{} has no valid format version", path.string());
  if (version > newest) {
    throw Error("{} has format version {}, newer than the {} that this flashcaps reads; upgrade flashcaps",
                path.string(), version.dump(), newest);
  }
}

bool make_folder(const Path& path) {
  std::error_code failure;
  const bool created = std::filesystem::create_directories(path, failure);
  if (failure) throw system_failure("create the folder", path, failure.value());
  return created;
}

OutputFile::OutputFile(Path path, Path name, const char* mode)
    : path_(std::move(path)), name_(std::move(name)), file_(std::fopen(path_.c_str(), mode), std::fclose) {
  check(file_ != nullptr);
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) throw system_failure("write", name_, errno);
}

void OutputFile::write(std::string_view bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size());
  size_ += bytes.size();
}

void OutputFile::close(bool durably) {
  if (durably) check(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0);
  check(std::fclose(file_.release()) == 0);
}

AtomicFile::AtomicFile(const Path& path) : OutputFile(partial_file_for(path), path, "wbx") {}

void AtomicFile::commit() {
  if (is_open()) close(true);
  check(std::rename(path_.c_str(), name_.c_str()) == 0);
}

// The lock is on the file itself, so one that was replaced during the wait must be locked anew.
UpdateLock::UpdateLock(const Path& path) {
  for (struct stat locked{}, current{}; file_ == nullptr || locked.st_ino != current.st_ino;) {
    require_file(path);
    // NFS locks only a file that is open for writing.
    file_.reset(std::fopen(path.c_str(), access(path.c_str(), W_OK) == 0 ? "r+e" : "re"));
    if (file_ == nullptr) throw system_failure("read", path, errno);
    flock(fileno(file_.get()), LOCK_EX);
    fstat(fileno(file_.get()), &locked);
    stat(path.c_str(), &current);
  }
}

bool is_partial_file(const Path& path) {
  return path.filename().native().starts_with(kPartialPrefix) && path.extension() == kPartialSuffix;
}

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

void write_atomically(const Path& path, const std::vector<std::string_view>& pieces) {
  AtomicFile file(path);
  for (const std::string_view piece : pieces) file.write(piece);
  file.commit();
}

void write_json(const Path& path, const Json& value) { write_atomically(path, {to_text(value, 2), "\n"}); }

}  // namespace flashcaps::io
