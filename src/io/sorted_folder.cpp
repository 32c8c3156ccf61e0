#include "io/sorted_folder.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/file.h>
#include <unistd.h>

#include <regex>

#include "base/errors.h"

namespace flashcaps::io {
namespace {

namespace fs = std::filesystem;

// One name for all, so that a killed process leaves at most one file, which the next replaces.
constexpr const char* kCopyInProgress = ".flashcaps-copy.partial";

// With room for a number and an extension, and without cutting a letter in two.
std::string shortened(const std::string& name) {
  size_t end = std::min<size_t>(name.size(), 200);
  while (end > 0 && end < name.size() && (name[end] & 0xC0) == 0x80) --end;
  return name.substr(0, end);
}

std::string numbered(const std::string& stem, int64_t number) {
  return number == 1 ? stem : fmt::format("{} ({})", shortened(stem), number);
}

std::pair<uintmax_t, std::string> likeness_of(const Path& file) {
  static const std::regex numbers(R"(( \(\d+\))+$)");
  return {fs::file_size(file), shortened(std::regex_replace(file.stem().string(), numbers, ""))};
}

std::string as_glib_gives(char* text) { return std::unique_ptr<char, void (*)(void*)>(text, g_free).get(); }

}  // namespace

SortedFolder::SortedFolder(Path root) : root_(std::move(root)) {
  make_folder(root_);
  lock_ = open(root_.c_str(), O_DIRECTORY | O_CLOEXEC);
  try {
    if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      throw Error("another process is sorting into {}", root_.string());
    for (const fs::directory_entry& entry :
         fs::recursive_directory_iterator(root_, fs::directory_options::skip_permission_denied)) {
      if (entry.is_regular_file()) unclaimed_.emplace(likeness_of(entry), entry);
    }
  } catch (...) {
    close(lock_);
    throw;
  }
}

SortedFolder::~SortedFolder() {
  std::error_code ignored;
  fs::remove(root_ / kCopyInProgress, ignored);
  syncfs(lock_);  // The user may now delete the sources.
  close(lock_);
}

std::vector<std::string> SortedFolder::safe_names(const std::vector<std::string>& names) {
  static const std::regex unsafe(R"([\x00-\x1f\x7f/\\:*?"<>|]|^[. ]|[. ]$)");
  static const std::regex of_devices(R"((con|prn|aux|nul|com\d|lpt\d)(\..*)?)", std::regex::icase);
  std::set<std::string> taken;
  std::vector<std::string> safe;
  for (const std::string& name : names) {
    std::string stem = std::regex_replace(shortened(as_glib_gives(g_utf8_make_valid(name.c_str(), -1))), unsafe, "_");
    if (stem.empty() || std::regex_match(stem, of_devices)) stem.insert(0, "_");
    const auto is_free = [&](const std::string& tried) {
      const std::string folded = as_glib_gives(g_utf8_casefold(tried.c_str(), -1));
      return taken.insert(as_glib_gives(g_utf8_normalize(folded.c_str(), -1, G_NORMALIZE_DEFAULT))).second;
    };
    int64_t number = 1;
    while (!is_free(numbered(stem, number))) ++number;
    safe.push_back(numbered(stem, number));
  }
  return safe;
}

bool SortedFolder::add(const Path& file, const std::string& subfolder, bool anywhere) {
  const Path folder = root_ / subfolder;
  const Bytes contents = map_file(file);
  for (auto [known, end] = unclaimed_.equal_range(likeness_of(file)); known != end; ++known) {
    if ((!anywhere && known->second.parent_path() != folder) || map_file(known->second).view != contents.view) continue;
    unclaimed_.erase(known);
    return false;
  }

  make_folder(folder);
  const Path partial = root_ / kCopyInProgress;
  fs::remove(partial);
  OutputFile copy(partial);
  copy.write(contents.view);
  copy.close();
  fs::last_write_time(partial, fs::last_write_time(file));
  for (int64_t& number = next_numbers_[folder / file.filename()];;) {
    const Path target = folder / (numbered(file.stem(), ++number) + file.extension().string());
    if (fs::exists(fs::symlink_status(target))) continue;
    fs::rename(partial, target);
    return true;
  }
}

}  // namespace flashcaps::io
