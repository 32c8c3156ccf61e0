#include "io/listing.h"

#include <fstream>
#include <map>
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

// Downloaded pictures and DICOM files often have no extension.
bool is_bare_picture(const Path& file) {
  if (file.has_extension() || !fs::is_regular_file(file)) return false;
  std::string start(132, 0);
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start.starts_with("\x89PNG") || start.ends_with("DICM") || start.starts_with("\xFF\xD8\xFF");
}

struct Search {
  std::vector<std::string> images;
  std::vector<std::string> others;
  std::vector<Path> ancestors;  // A link to one of these would never end.

  void search(const Path& folder, const std::string& prefix) {
    const Path real = fs::canonical(folder);
    if (std::ranges::count(ancestors, real) > 0) return;
    ancestors.push_back(real);
    for_each_entry(folder, [&](const std::string& name, bool is_folder) {
      if (is_folder) return search(folder / name, prefix + name + '/');
      if (has_image_extension(name) || is_bare_picture(folder / name)) return images.push_back(prefix + name);
      others.push_back(prefix + name);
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
                                                ".bmp",  ".pgm",  ".ppm",  ".pbm",  ".pnm",  ".mpo"};
  return extensions.contains(last_suffix(name)) || has_unread_extension(name);
}

bool is_sound_file(std::string_view name) { return last_suffix(name) == ".wav"; }

bool has_unread_extension(std::string_view name) {
  static const std::set<std::string> extensions{".dcm", ".dicom", ".jp2", ".jxl", ".exr", ".tga", ".psd", ".dng",
                                                ".cr2", ".cr3",   ".nef", ".arw", ".raf", ".orf", ".rw2"};
  return extensions.contains(last_suffix(name));
}

std::optional<std::string> conversion_advice(std::string_view name) {
  static const std::map<std::string, const char*> advice{
      {".parquet",
       "Parquet, which is not read; in Python, write each row's image[\"bytes\"] from pandas.read_parquet to "
       "LABEL/NUMBER.png, or save a table of paths with to_csv"},
      {".arrow",
       "an Arrow file, which is not read; in Python, save each image of datasets.load_from_disk as LABEL/NUMBER.png"},
      {".xlsx", "a spreadsheet, which is not read; save it as CSV"},
      {".xls", "a spreadsheet, which is not read; save it as CSV"},
      {".ods", "a spreadsheet, which is not read; save it as CSV"},
      {".tfrecord", "a TFRecord file, which is not read; save its images and labels with numpy.savez"},
      {".nii", "a NIfTI volume, which is not read; save its slices from nibabel.load with numpy.save"},
      {".mp3", "compressed sound, which is not read; convert it to WAV"},
      {".flac", "compressed sound, which is not read; convert it to WAV"},
      {".ogg", "compressed sound, which is not read; convert it to WAV"},
      {".svg", "a drawing, which is not read; convert it with: magick mogrify -format png *.svg"},
      {".dcm", "DICOM, which is not read; convert it with DCMTK: dcmj2pnm +on2 IN.dcm OUT.png"}};
  const auto found = advice.find(extension_of(name));
  return found == advice.end() ? std::nullopt : std::optional<std::string>(found->second);
}

Inventory take_inventory(const Path& folder) {
  Search found;
  found.search(folder, "");
  // Arrays take the pictures' place if there are more of them. Sounds must be far more, since the pictures may be their
  // spectrograms.
  for (const auto& [suffix, times] : {std::pair{".npy", 1U}, {".wav", 2U}}) {
    std::vector<std::string> files;
    std::ranges::copy_if(found.others, std::back_inserter(files),
                         [&](const std::string& name) { return last_suffix(name) == suffix; });
    if (files.size() <= times * found.images.size()) continue;
    if (!found.images.empty() && last_suffix(found.images.front()) != ".npy")
      std::ranges::move(found.images, std::back_inserter(found.others));
    found.images = std::move(files);
  }
  std::erase_if(found.others, [&](const std::string& name) {
    return is_sound_file(name) && !found.images.empty() && is_sound_file(found.images.front());
  });
  std::ranges::sort(found.images);
  std::ranges::sort(found.others);
  return {folder, std::move(found.images), std::move(found.others)};
}

}  // namespace flashcaps::io
