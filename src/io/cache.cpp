#include "io/cache.h"

#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <glib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstring>
#include <fstream>
#include <map>
#include <regex>

#include "base/hash.h"
#include "base/machine.h"

namespace flashcaps::io {

namespace {

namespace fs = std::filesystem;

constexpr double kUsualLimitGib = 20;
// In a derived entry: what its files were like when they were made.
constexpr const char* kContentsFile = "contents";

Path cache_root() {
  return environment("FLASHCAPS_DATA").value_or(Path(g_get_user_cache_dir()) / "flashcaps" / "data");
}

double limit_in_bytes() {
  const std::string text = environment("FLASHCAPS_DATA_GIB").value_or(std::to_string(kUsualLimitGib));
  double gib = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), gib).ptr != text.data() + text.size() || !(gib >= 0))
    throw UsageError("FLASHCAPS_DATA_GIB must be a number, such as 20, got '{}'", text);
  return gib * (1 << 30);
}

int open_lock(const Path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor >= 0) return descriptor;
  throw SystemError(errno, "cannot write in {}: {}; set FLASHCAPS_DATA to a folder for the cache",
                    file.parent_path().string(), std::strerror(errno));
}

// Of the files at or under a path.
struct Contents {
  uint64_t stamp = 0;
  uint64_t bytes = 0;

  static Contents of(const Path& path) {
    Contents contents;
    const auto add = [&](const fs::directory_entry& entry) {
      if (!entry.is_regular_file()) return;
      contents.stamp += hash_bytes(entry.path().filename().native(), file_stamp(entry));
      contents.bytes += entry.file_size();
    };
    add(fs::directory_entry(path));
    if (fs::is_directory(path)) std::ranges::for_each(fs::recursive_directory_iterator(path), add);
    return contents;
  }

  static std::optional<Contents> recorded_in(const Path& entry) {
    Contents contents;
    return std::ifstream(entry / kContentsFile) >> contents.stamp >> contents.bytes ? std::optional(contents)
                                                                                    : std::nullopt;
  }
};

// The locks of this thread's pins, and how many of its uses are open.
thread_local std::map<Path, int> pins;
thread_local int open_uses = 0;
thread_local std::optional<fs::file_time_type> start_of_use;  // Of the outermost, by the file system's coarser clock.

// A shared lock on it is a pin, and its time of modification is that of the entry's last use.
Path pin_file_of(const Path& entry) {
  const std::string name = entry.filename();
  return entry.parent_path() / (name.substr(0, name.find_first_of("-.")) + ".pin.lock");
}

// The thread's pins must have been released.
void prune(double limit, const std::map<Path, int>& own_pins) {
  // FLASHCAPS_DATA may hold the user's files too, so only names of our own making count.
  static const std::regex ours(R"(([0-9a-f]{16}|[0-9a-f]{24})(-\d+x\d+-[a-z]+|\.npz)?)");
  // Until then, a partial file may be one that is being written.
  const auto abandoned_before = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::vector<std::tuple<fs::file_time_type, Path, double, Path>> entries;  // The last is what a pin would be of.
  double total = 0;
  const auto add = [&](const Path& entry, const Path& owner) {
    try {
      std::error_code unpinned;
      const auto used =
          std::max(fs::last_write_time(entry),
                   entry == owner ? fs::last_write_time(pin_file_of(entry), unpinned) : fs::file_time_type::min());
      if (is_partial_file(entry) && used > abandoned_before) return;
      const std::optional<Contents> recorded = entry == owner ? Contents::recorded_in(entry) : std::nullopt;
      const auto bytes = static_cast<double>(recorded         ? recorded->bytes
                                             : entry == owner ? Contents::of(entry).bytes
                                                              : fs::file_size(entry));
      total += bytes;
      if (entry == owner ? !own_pins.contains(pin_file_of(entry)) : used < start_of_use)
        entries.emplace_back(used, entry, bytes, owner);
    } catch (const fs::filesystem_error&) {  // NOLINT(bugprone-empty-catch): another command is replacing it.
    }
  };
  for (const std::string_view part : {"images", "unpacked", "arrays", "features"}) {
    std::error_code absent;
    for (const Path& entry : fs::directory_iterator(cache_root() / part, absent)) {
      if (!std::regex_match(entry.filename().native(), ours) && !is_partial_file(entry)) continue;
      if (part != "features" || !fs::is_directory(entry)) {
        add(entry, entry);
        continue;
      }
      for (const Path& file : fs::directory_iterator(entry, absent)) add(file, entry);
    }
  }
  if (total <= limit) return;
  std::ranges::sort(entries);
  for (const auto& [used, entry, bytes, owner] : entries) {
    if (total <= limit) break;
    const int pin = open_lock(pin_file_of(owner));
    const auto unlock = c10::make_scope_exit([&] { close(pin); });
    if (flock(pin, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) continue;
    fs::remove_all(entry);
    total -= bytes;
  }
}

}  // namespace

Path cache_folder(const std::string& part) {
  const Path root = cache_root();
  try {
    make_folder(root / part);
  } catch (const Error& error) {
    throw Error("{}; set FLASHCAPS_DATA to a folder for the cache", error.what());
  }
  return root / part;
}

bool is_in_cache(const Path& path, const std::string& part) {
  const auto real = [](const Path& of) { return fs::weakly_canonical(fs::absolute(of)); };
  return !path.empty() && real(path).native().starts_with(real(cache_root() / part).native() + '/');
}

std::string cache_name(const Path& source, std::string_view kind) {
  return fmt::format("{:016x}", hash_bytes(fs::canonical(source).concat(kind).native()));
}

uint64_t file_stamp(const Path& path) {
  struct stat status{};  // Stays zero for a missing file, whose reader will say so.
  stat(path.c_str(), &status);
  const std::array<int64_t, 5> facts{status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
  return hash_bytes(bytes_of(facts.data(), facts.size()), status.st_ino);
}

CacheLock::CacheLock(const Path& entry) : descriptor_(open_lock(Path(entry).concat(".lock"))) {
  flock(descriptor_, LOCK_EX);
}

CacheLock::~CacheLock() { close(descriptor_); }

CacheUse::CacheUse() : limit_(limit_in_bytes()) {
  if (open_uses++ == 0) start_of_use = fs::file_time_type::clock::now() - std::chrono::milliseconds(20);
}

void CacheUse::pin(
    const Path& entry) const {  // NOLINT(readability-convert-member-functions-to-static): it needs a use.
  const Path file = pin_file_of(entry);
  if (pins.contains(file)) return;
  const int descriptor = pins[file] = open_lock(file);
  flock(descriptor, LOCK_SH);
  futimens(descriptor, nullptr);
}

CacheUse::~CacheUse() {  // NOLINT(bugprone-exception-escape): only if there is no memory for the warning.
  if (--open_uses > 0 || pins.empty()) return;
  const std::map<Path, int> own_pins = std::exchange(pins, {});
  for (const auto& [file, descriptor] : own_pins) close(descriptor);
  try {
    // A command that has failed must not evict what its next attempt needs.
    if (std::uncaught_exceptions() == 0) prune(limit_, own_pins);
  } catch (const std::exception& error) {
    warn(fmt::format("cannot prune the cache: {}", error.what()));
  }
}

Path derived_from(const Path& source, const std::function<void(const Path&)>& make, std::string_view kind) {
  const CacheUse use;
  const Path entry = cache_folder("unpacked") / cache_name(source, kind);
  const Path current =
      entry / fmt::format("{:016x}", fs::is_directory(source) ? Contents::of(source).stamp : file_stamp(source));
  const Path name = fs::canonical(source).filename();
  use.pin(entry);
  const CacheLock lock(entry);
  const std::optional<Contents> recorded = Contents::recorded_in(entry);
  if (recorded && fs::exists(current / name) && recorded->stamp == Contents::of(current).stamp) return current / name;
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
  const Contents made = Contents::of(current);
  write_atomically(entry / kContentsFile, {fmt::format("{} {}\n", made.stamp, made.bytes)});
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
