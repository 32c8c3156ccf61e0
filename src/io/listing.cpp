#include "io/listing.h"

#include <fstream>
#include <set>

#include "base/text.h"

namespace flashcaps::io {
namespace {

namespace fs = std::filesystem;

bool is_clutter(const std::string& name) {
  static const std::set<std::string> names{
      "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"};
  return name.starts_with('.') || names.contains(name);
}

std::string last_suffix(std::string_view name) {
  return lower_case(std::string(name.substr(std::min(name.rfind('.'), name.size()))));
}

// Calls visit(name, is_folder). A broken link counts as a file, so that its reader reports it.
template <class Visit>
void for_each_entry(const Path& folder, const Visit& visit) {
  std::error_code failure;
  const fs::directory_iterator entries(folder, failure);
  if (failure) throw system_failure("read", folder, failure.value());
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    if (!is_clutter(name)) visit(name, entry.is_directory(failure));
  }
}

// Downloaded pictures often have no extension.
bool is_bare_picture(const Path& file) {
  if (file.has_extension() || !fs::is_regular_file(file)) return false;
  std::string start(4, 0);
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start == "\x89PNG" || start.starts_with("\xFF\xD8\xFF");
}

struct ImageSearch {
  std::vector<std::string> images;
  std::vector<std::string> arrays;
  std::vector<Path> ancestors;  // A link to one of these would never end.

  void search(const Path& folder, const std::string& prefix) {
    const Path real = fs::canonical(folder);
    if (std::ranges::count(ancestors, real) > 0) return;
    ancestors.push_back(real);
    for_each_entry(folder, [&](const std::string& name, bool is_folder) {
      if (is_folder) return search(folder / name, prefix + name + '/');
      if (has_image_extension(name) || is_bare_picture(folder / name)) images.push_back(prefix + name);
      if (last_suffix(name) == ".npy") arrays.push_back(prefix + name);
    });
    ancestors.pop_back();
  }
};

}  // namespace

Listing list_folder(const Path& folder) {
  Listing listing;
  for_each_entry(folder, [&](const std::string& name, bool is_folder) {
    (is_folder ? listing.folders : listing.files).push_back(folder / name);
  });
  std::ranges::sort(listing.files);
  std::ranges::sort(listing.folders);
  return listing;
}

std::string extension_of(const Path& path) {
  static const std::set<std::string> compressions{".gz", ".bz2", ".xz", ".zst"};
  const std::string extension = last_suffix(path.filename().native());
  return compressions.contains(extension) ? last_suffix(path.stem().native()) : extension;
}

bool has_image_extension(std::string_view name) {
  static const std::set<std::string> extensions{".png",  ".jpg",  ".jpeg", ".jpe",  ".jfif", ".tif",
                                                ".tiff", ".webp", ".heic", ".heif", ".avif", ".gif",
                                                ".bmp",  ".pgm",  ".ppm",  ".pbm",  ".pnm"};
  return extensions.contains(last_suffix(name)) || has_unread_extension(name);
}

bool has_unread_extension(std::string_view name) {
  static const std::set<std::string> extensions{".dcm", ".jp2", ".jxl", ".exr", ".tga", ".psd", ".dng",
                                                ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"};
  return extensions.contains(last_suffix(name));
}

std::vector<std::string> list_images(const Path& folder) {
  ImageSearch found;
  found.search(folder, "");
  std::vector<std::string> names = std::move(found.images.size() < found.arrays.size() ? found.arrays : found.images);
  std::ranges::sort(names);
  return names;
}

}  // namespace flashcaps::io
