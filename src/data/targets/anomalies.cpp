// Good images, and perhaps faulty ones to test on, with masks of their faults.
#include <set>

#include "data/targets/readers.h"
#include "io/archive.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

bool names_good_images(const io::Path& folder) {
  static const std::set<std::string> words{"good", "ok", "normal", "nominal", "defectfree", "nodefect", "nondefective"};
  return words.contains(squeezed(folder.filename().native()));
}

}  // namespace

bool has_only_good_images(const io::Path& path) {
  if (!std::filesystem::is_directory(path)) return false;
  io::Listing listing = io::list_folder(path);
  if (std::ranges::any_of(listing.files, [](const io::Path& file) { return io::extension_of(file) == ".csv"; }))
    return false;
  const auto training = std::ranges::find(
      listing.folders, Role::kTrain, [](const io::Path& folder) { return role_of_word(folder.filename().native()); });
  if (training != listing.folders.end()) listing = io::list_folder(*training);
  return listing.folders.size() == 1 && names_good_images(listing.folders.front());
}

Catalog read_anomalies(const io::Path& path, const ReadOptions& options) {
  const io::Path root = std::filesystem::is_directory(path) || !io::is_archive(path) ? path : io::unpacked(path);
  if (!std::filesystem::is_directory(root))
    throw Error("anomalies are read from a folder of image files, and {} is none", path.string());
  DataFiles files(root, options);
  MaskedImages found = pair_with_masks(files, options.given.labels_key);
  if (found.images.empty()) throw Error("found no images in {}", path.string());

  Catalog catalog{.reading = {.layout = "anomalies", .parts = {{}}}};
  Targets& targets = *(catalog.targets = std::make_shared<Targets>());
  targets.names = {"good", "anomalous"};
  targets.settled.task = "anomalies";
  for (const std::string& name : targets.names) catalog.add_label(name);
  const auto is_named_good = [](const std::string& image) {
    const io::Path folder = io::Path(image).parent_path();
    return std::ranges::any_of(folder, names_good_images);
  };
  const auto role_of = [](const std::string& image) { return role_in_path(image).value_or(Role::kTrain); };
  std::set<Role> with_good_folders;
  std::set<io::Path> training_folders;
  for (const std::string& image : found.images) {
    if (is_named_good(image)) with_good_folders.insert(role_of(image));
    if (role_of(image) == Role::kTrain) training_folders.insert(io::Path(image).parent_path());
  }
  // Training images that lie in one folder are all good, whatever it is called.
  if (!with_good_folders.contains(Role::kTrain) && training_folders.size() > 1) {
    throw Error("it is not clear which images of {} are good; put those in a folder called good", path.string());
  }
  if (with_good_folders.empty() &&
      std::ranges::any_of(found.images, [&](const auto& of) { return role_of(of) != Role::kTrain; }))
    catalog.warnings.emplace_back("no folder is called good, so all held-out images count as anomalous");
  for (size_t at = 0; at < found.images.size(); ++at) {
    const Role role = role_of(found.images[at]);
    const bool is_good = is_named_good(found.images[at]) || (role == Role::kTrain && !with_good_folders.contains(role));
    catalog.add_entry(targets.names[is_good ? 0 : 1], role);
    if (is_good) found.masks[at].clear();
  }
  catalog.sources.push_back(file_source(root, std::move(found.images), options));
  targets.masks = read_mask_files(root, found.masks).masks;
  for (Mask& mask : targets.masks) {
    for (Mask::Run& run : mask.runs) run.value = run.value != 0 ? 1 : 0;
  }
  return catalog;
}

}  // namespace flashcaps::data
