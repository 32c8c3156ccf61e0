#include <fmt/ranges.h>

#include <set>

#include "data/layouts/layouts.h"
#include "io/csv.h"

namespace flashcaps::data {
namespace {

// "a/b/c" -> "a", and "b/c" stays. Empty for a path without a folder.
std::string take_folder(std::string_view& path) {
  const size_t slash = path.find('/');
  if (slash == std::string_view::npos) return "";
  const std::string folder(path.substr(0, slash));
  path.remove_prefix(slash + 1);
  return folder;
}

bool is_nested(std::string_view path) { return path.find('/') != std::string_view::npos; }

// The folders that are splits; none if they are classes. "train" is also a vehicle, so a name alone does not decide.
std::map<std::string, Role> split_folders(const io::Path& root, const std::vector<std::string>& images) {
  std::map<std::string, bool> has_subfolders;
  for (std::string_view path : images) {
    if (const std::string folder = take_folder(path); !folder.empty()) has_subfolders[folder] |= is_nested(path);
  }
  std::map<std::string, Role> splits;
  bool any_nested = false;
  for (const auto& [folder, is_deep] : has_subfolders) {
    const std::optional<Role> role = role_in_name(folder);
    if (role) splits[folder] = *role;
    any_nested |= role && is_deep;
  }
  // A lone "test_images" is more likely a wrapping than a split.
  const bool are_splits = splits.size() == 1 ? has_subfolders.size() == 1 && role_of_word(splits.begin()->first)
                                             : any_nested || splits.size() == has_subfolders.size();
  if (!are_splits) return {};
  std::map<Role, std::string> by_role;
  for (const auto& [folder, role] : splits) {
    const auto [other, is_new] = by_role.try_emplace(role, folder);
    if (!is_new)
      throw Error("{} has two folders for the {} split, {} and {}; keep one", root.string(), split_name(role),
                  other->second, folder);
  }
  return splits;
}

// Tiny ImageNet keeps its validation images in one folder, and lists each with its class.
std::map<std::string, std::string> listed_labels(const io::Path& split) {
  std::map<std::string, std::string> labels;
  if (!std::filesystem::exists(split / "val_annotations.txt")) return labels;
  const io::Bytes text = io::map_text(split / "val_annotations.txt");
  io::CsvReader rows(text.view, '\t');
  for (std::vector<std::string_view> cells; rows.next(cells);) {
    if (cells.size() > 1) labels.emplace(cells[0], cells[1]);
  }
  return labels;
}

}  // namespace

std::optional<Catalog> read_class_folders(const io::Path& root, const std::vector<std::string>& images,
                                          const ReadOptions& options) {
  const std::map<std::string, Role> splits = split_folders(root, images);
  std::map<std::string, std::map<std::string, std::string>> listed;
  for (const auto& [folder, role] : splits) listed[folder] = listed_labels(root / folder);

  // The class of a path within a split's folder; empty if it has none.
  const auto label_in = [&](const std::string& split, std::string_view path) {
    std::string label = take_folder(path);
    // Unzipping makes train/train/CLASS and test/test. Without more folders below, train/train is the vehicle.
    const bool is_doubled = squeezed(label) == squeezed(split) && (is_nested(path) || splits.at(split) != Role::kTrain);
    if (is_doubled) label = take_folder(path);
    if (squeezed(label) != "images") return label;
    if (is_nested(path)) return take_folder(path);
    const auto found = listed[split].find(std::string(path));
    return found == listed[split].end() ? "" : found->second;
  };

  Catalog catalog{.layout = "folders"};
  std::vector<std::string> labelled;
  std::vector<std::string_view> unlabelled;
  for (const std::string& image : images) {
    std::string_view path = image;
    const std::string folder = take_folder(path);
    const std::string label = splits.empty() ? folder : splits.contains(folder) ? label_in(folder, path) : "";
    if (label.empty()) {
      unlabelled.push_back(image);
    } else {
      catalog.add_entry(label, splits.empty() ? Role::kTrain : splits.at(folder));
      labelled.push_back(image);
    }
  }
  if (labelled.empty()) return std::nullopt;
  const auto is_in_nested_train = [](std::string_view path) {
    return squeezed(take_folder(path)) == "train" && is_nested(path);
  };
  if (splits.empty() && std::ranges::any_of(labelled, is_in_nested_train)) {
    catalog.warnings.emplace_back(
        "the folder train counts as a class, since no folder beside it is called val or test");
  }
  if (!unlabelled.empty()) {
    catalog.warnings.push_back(
        fmt::format("{} images, such as {}, are in no class folder; left out", unlabelled.size(), unlabelled.front()));
  }
  catalog.sources.push_back(file_source(root, std::move(labelled), options));
  return catalog;
}

}  // namespace flashcaps::data
