// Named arrays in npz, npy, mat, HDF5, pickle and .ts files. Names tell what an array is, and for which split.
#include <fmt/ranges.h>
#include <unistd.h>

#include <regex>

#include "base/text.h"
#include "data/id_names.h"
#include "data/layouts/array_files.h"
#include "data/layouts/labelled_array.h"
#include "io/archive.h"
#include "io/array_formats.h"
#include "io/listing.h"
#include "io/npy.h"

namespace flashcaps::data {
namespace {

// Arrays that belong together: those of one file, or the .npy files of one folder.
struct Bundle {
  std::string name;
  std::optional<Role> role;  // From the file's name.
  std::map<std::string, FoundArray> arrays;
  bool from_matlab = false;
};

void add_npy_files(Bundle& bundle, const Paths& files, const std::string& container) {
  for (const io::Path& file : files) {
    if (io::extension_of(file) != ".npy") continue;
    const std::string key = file.extension() == ".npy" ? file.stem() : file.stem().stem();
    const std::string name = container.empty() ? file.filename().string() : fmt::format("{}:{}", container, key);
    bundle.arrays[key] = {io::parse_npy(io::map_file(io::uncompressed(file)), name), file, name};
  }
}

std::optional<Role> role_of_file(const io::Path& file) {
  return squeezed(file.filename().native()).starts_with("databatch") ? Role::kTrain
                                                                     : role_in_name(file.filename().native());
}

bool is_hdf5(const io::Path& file) {
  return std::ranges::count(std::array{".h5", ".hdf5", ".hdf"}, io::extension_of(file)) > 0;
}

Bundle read_bundle(const io::Path& file) {
  const std::string name = file.filename();
  const std::string extension = io::extension_of(file);
  Bundle bundle{name, role_of_file(file), {}, extension == ".mat"};
  if (extension == ".npy") {
    add_npy_files(bundle, {file}, "");
  } else if (extension == ".npz" || extension == ".mat") {
    if (extension == ".npz" && !io::is_archive(file)) throw Error("{} is not an npz file", file.string());
    add_npy_files(bundle, io::list_folder(bundle.from_matlab ? io::mat_as_npy_folder(file) : io::unpacked(file)).files,
                  name);
  } else if (extension == ".ts") {
    for (const auto& [key, array] : io::parse_ts(io::map_text(io::uncompressed(file)), file))
      bundle.arrays[key] = {array, file, key == "x" ? name : fmt::format("{}:{}", name, key)};
  } else if (is_hdf5(file)) {
    add_npy_files(bundle, io::list_folder(io::hdf5_as_npy_folder(io::uncompressed(file))).files, name);
  } else {
    for (const auto& [key, array] : io::parse_pickle(io::map_file(io::uncompressed(file)), file)) {
      bundle.arrays[key] = {array, file, fmt::format("{}:{}", name, key)};
    }
  }
  return bundle;
}

// The bundles of images among one folder's files. CIFAR's lists of class names go to `metadata`.
std::vector<Bundle> read_bundles(const Paths& files, std::vector<Bundle>& metadata,
                                 std::vector<std::string>& warnings) {
  if (files.empty()) return {};
  const std::string folder = files.front().parent_path();
  const auto is_npy = [](const io::Path& file) { return io::extension_of(file) == ".npy"; };
  // Beside files that are named for their splits, others (SVHN's extra_32x32.mat) are not part of the data.
  const bool by_split =
      std::ranges::any_of(files, [&](const io::Path& file) { return !is_npy(file) && role_of_file(file); });
  std::vector<Bundle> bundles;
  Bundle loose{fmt::format("the arrays of {}", folder)};
  for (const io::Path& file : files) {
    if (files.size() > 1 && (file.extension() == ".meta" || file.filename() == "meta")) {
      metadata.push_back(read_bundle(file));
    } else if (!is_npy(file) && (!by_split || role_of_file(file))) {
      bundles.push_back(read_bundle(file));
      // One array without a name, or one of several files with an array each, is as good as a .npy file.
      const auto& arrays = bundles.back().arrays;
      if (arrays.size() != 1 || !(arrays.contains("arr_0") || (is_hdf5(file) && by_split))) continue;
      loose.arrays[file.stem()] = arrays.begin()->second;
      bundles.pop_back();
    } else if (!is_npy(file)) {
      warnings.push_back(fmt::format("{} is named for no split; left out", file.string()));
    }
  }
  if (!by_split && bundles.size() > 1) {
    throw Error("{} holds several files of arrays, such as {} and {}; give the one to use", folder, bundles[0].name,
                bundles[1].name);
  }
  if (!bundles.empty()) return bundles;
  add_npy_files(loose, files, "");
  return {loose};
}

// "x_train", "trainX" and "XTrain" are each "x" of the training split.
std::pair<std::string, std::optional<Role>> without_role(const std::string& key) {
  static const std::regex pattern("(.*?)(training|train|validation|valid|val|testing|test)(.*)");
  const std::string name = squeezed(key.substr(0, 200));
  std::smatch parts;
  if (!std::regex_match(name, parts, pattern)) return {name, std::nullopt};
  return {parts[1].str() + parts[3].str(), role_of_word(parts[2].str())};
}

using ByRole = std::map<std::optional<Role>, FoundArray>;

// For each split, the array with the best of `names`.
ByRole find_arrays(const Bundle& bundle, const std::vector<std::string>& names) {
  ByRole found;
  for (const std::string& name : names) {
    for (const auto& [key, array] : bundle.arrays) {
      const auto [bare, role] = without_role(key);
      if (bundle.from_matlab && array.array.type.kind == 'O') continue;
      if (bare == name) found.try_emplace(role, array);
      // The whole key, or the last word of one with a split: "kmnist-train-imgs".
      const bool ends_so = role && squeezed(key.substr(key.find_last_of("-_") + 1)) == name;
      if (bare != name && (squeezed(key) == name || ends_so)) found.try_emplace(role_in_name(key), array);
    }
  }
  return found;
}

template <class Failure = Error>
[[noreturn]] void throw_not_found(const Bundle& bundle, const char* what) {
  constexpr size_t kMostListed = 12;
  std::vector<std::string> listed;
  for (const auto& [key, found] : bundle.arrays) {
    if (listed.size() < kMostListed) listed.push_back(fmt::format("{} {}", key, found.array.shape));
  }
  const bool has_structures = bundle.from_matlab && std::ranges::any_of(bundle.arrays, [](const auto& of) {
                                return of.second.array.type.kind == 'O';
                              });
  throw Failure("found no {0} in {1}, which holds {2}; name them with --set {0}_key=NAME{3}", what, bundle.name,
                listed.empty() ? "no arrays" : fmt::format("{}", fmt::join(listed, ", ")),
                has_structures ? ". MATLAB's structures and cell arrays are not read; save a structure's fields with "
                                 "save('flat.mat', '-struct', 'NAME')"
                               : "");
}

std::vector<std::string> image_names(const ReadOptions& options) {
  return options.names(&LayoutHints::images_key,
                       {"images", "x", "data", "image", "imgs", "img", "pixels", "features", "signals"});
}

// By name; or else the only array with enough axes.
ByRole find_images(const Bundle& bundle, const ReadOptions& options) {
  ByRole found = find_arrays(bundle, image_names(options));
  if (!found.empty() || !options.given.images_key.empty()) return found;
  for (const auto& [key, candidate] : bundle.arrays) {
    if ((candidate.array.rank() > 2 ||
         (bundle.arrays.size() == 1 && !(bundle.from_matlab && candidate.array.type.kind == 'O'))) &&
        !found.try_emplace(std::nullopt, candidate).second)
      return {};
  }
  return found;
}

AxisHints hints_for(const Bundle& bundle, const FoundArray& images) {
  return {.count_last = bundle.from_matlab,
          .planar = images.name.ends_with(":data"),
          .signal_axes = io::extension_of(images.file) == ".ts" ? "ncl" : ""};
}

// SVHN calls the digit 0 label 10.
void renumber_svhn(LabelledArray& part) {
  const std::vector<int64_t>& shape = part.images.array.shape;
  const io::Array& labels = part.labels.array;
  if (!part.hints.count_last || !part.images.name.ends_with(":X") || shape.size() != 4 || shape[0] != 32 ||
      shape[1] != 32 || shape[2] != 3 || labels.shape != std::vector<int64_t>{shape[3], 1} ||
      !labels.type.is_number()) {
    return;
  }
  std::string digits;
  for (int64_t row = 0; row < shape[3]; ++row) {
    const double label = labels.row(row).number();
    if (!(label >= 1 && label <= 10) || label != std::floor(label)) return;
    digits += static_cast<char>(static_cast<int>(label) % 10);
  }
  part.labels.array = io::dense_array({'u', 1}, {shape[3]}, io::Bytes::own(digits), part.labels.name);
}

void add_parts(const Bundle& bundle, const ReadOptions& options, std::vector<LabelledArray>& parts,
               std::vector<std::string>& warnings) {
  const ByRole images = find_images(bundle, options);
  if (images.empty()) throw_not_found(bundle, "images");
  ByRole labels = find_arrays(bundle, options.label_names());
  // np.savez(path, images, labels) gives the names arr_0 and arr_1.
  if (labels.empty() && options.given.labels_key.empty() && bundle.arrays.size() == 2 &&
      bundle.arrays.contains("arr_1")) {
    labels[std::nullopt] = bundle.arrays.at("arr_1");
  }
  const ByRole groups = find_arrays(bundle, options.group_names());
  if (groups.empty() && !options.given.groups_key.empty()) throw_not_found(bundle, "groups");
  for (const auto& [key_role, found] : images) {
    if (!key_role && images.contains(Role::kTrain)) continue;  // All the images once more, beside their splits.
    const Role role = key_role.value_or(bundle.role.value_or(Role::kTrain));
    if (!labels.contains(key_role)) {
      if (role != Role::kTest || parts.empty()) throw_not_found<MissingLabels>(bundle, "labels");
      warnings.push_back(fmt::format("{} has no labels; left out", found.name));
      continue;
    }
    const auto group = groups.find(key_role == Role::kTrain && !groups.contains(key_role) ? std::nullopt : key_role);
    parts.push_back({found, labels.at(key_role), group == groups.end() ? std::nullopt : std::optional(group->second),
                     role, hints_for(bundle, found)});
    for (const auto& [key, other] : bundle.arrays) {
      const auto [bare, other_role] = without_role(key);
      if (other_role == key_role && names_ids(bare)) parts.back().possible_ids[other_role ? bare : key] = other;
    }
    renumber_svhn(parts.back());
  }
}

ClassNames class_names_in(const std::vector<Bundle>& bundles, const ReadOptions& options) {
  // CIFAR-100 has fine_label_names for fine_labels, and coarse_label_names for coarse_labels.
  const std::string labels = options.label_names().front();
  for (const std::string& name : {labels.substr(0, labels.size() - (labels.ends_with('s') ? 1 : 0)) + "names",
                                  std::string("finelabelnames"), std::string("classnames"), std::string("classes")}) {
    for (const Bundle& bundle : bundles) {
      for (const auto& [role, found] : find_arrays(bundle, {name})) {
        if (found.array.rank() != 1 || !found.array.type.is_text()) continue;
        ClassNames classes{{}, found.name};
        for (int64_t row = 0; row < found.array.shape[0]; ++row) classes.names.push_back(found.array.row(row).text());
        return classes;
      }
    }
  }
  return {};
}

}  // namespace

bool is_array_file(const io::Path& file) {
  const std::string extension = io::extension_of(file);
  for (const char* known : {".npy", ".npz", ".mat", ".pkl", ".pickle"}) {
    if (extension == known) return true;
  }
  if (is_hdf5(file)) return true;
  const bool may_be_pickle = extension.empty() || extension == ".p" || extension == ".meta";
  return (may_be_pickle || extension == ".ts") && access(file.c_str(), R_OK) == 0 &&
         std::filesystem::is_regular_file(file) && (may_be_pickle ? io::is_pickle : io::is_ts)(io::map_file(file).view);
}

std::optional<Catalog> read_array_files(const std::vector<Paths>& folders, const ReadOptions& options) {
  std::vector<Bundle> bundles;
  std::vector<Bundle> metadata;
  std::vector<std::string> warnings;
  for (const Paths& files : folders) {
    for (Bundle& bundle : read_bundles(files, metadata, warnings)) {
      if (folders.size() > 1) bundle.role = role_in_name(files.front().parent_path().filename().native());
      bundles.push_back(std::move(bundle));
    }
  }
  if (bundles.empty()) return std::nullopt;
  std::ranges::stable_sort(bundles, {}, &Bundle::role);

  std::vector<LabelledArray> parts;
  for (const Bundle& bundle : bundles) add_parts(bundle, options, parts, warnings);
  metadata.insert(metadata.end(), bundles.begin(), bundles.end());
  Catalog catalog = catalog_of_arrays("arrays", parts, class_names_in(metadata, options), options);
  catalog.warnings.insert(catalog.warnings.end(), warnings.begin(), warnings.end());
  return catalog;
}

std::vector<ImageSource> unlabelled_arrays(const io::Path& file, const ReadOptions& options) {
  const bool is_folder = std::filesystem::is_directory(file);
  Bundle bundle{file};
  if (is_folder) {
    // Only by name, since each .npy file may as well be one image.
    Paths named = io::list_folder(file).files;
    const auto names = image_names(options);
    std::erase_if(named,
                  [&](const io::Path& npy) { return std::ranges::count(names, without_role(npy.stem()).first) == 0; });
    add_npy_files(bundle, named, "");
    if (bundle.arrays.empty()) return {};
  } else if (idx_name(file)) {
    bundle.arrays["images"] = {io::parse_idx(io::map_file(io::uncompressed(file)), file), file, file.filename()};
  } else if (is_array_file(file)) {
    bundle = read_bundle(file);
  } else {
    return {};
  }
  const ByRole found = find_images(bundle, options);
  if (found.empty()) throw_not_found(bundle, "images");
  const ByRole labels = find_arrays(bundle, options.label_names());
  std::vector<ImageSource> sources;
  for (const auto& [role, images] : found) {
    AxisHints hints = hints_for(bundle, images);
    if (labels.contains(role) && bundle.arrays.size() > 1 && labels.at(role).array.rank() > 0)
      hints.count = std::ranges::max(labels.at(role).array.shape);
    const std::string name = (is_folder ? file : file.parent_path()) / images.name;
    sources.push_back(array_source(as_images(images.array, name, options, hints), images.file, name));
  }
  return sources;
}

}  // namespace flashcaps::data
