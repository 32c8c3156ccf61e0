// Decides which layout a path holds. Folders also hold notes and results, so the order of the attempts matters.
#include "data/layouts/layouts.h"
#include "data/layouts/table.h"
#include "io/archive.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

namespace fs = std::filesystem;

// Wrapping folders and archives, one inside another.
constexpr int kDeepestWrapping = 8;

template <class Test>
Paths those(const Paths& paths, const Test& test) {
  Paths kept;
  std::ranges::copy_if(paths, std::back_inserter(kept), test);
  return kept;
}

bool is_table(const io::Path& file) { return io::extension_of(file) == ".csv" || io::extension_of(file) == ".tsv"; }

std::string bare_name(const io::Path& file) {
  const std::string name = file.filename();
  return squeezed(name.substr(0, name.find('.')));
}

// The table, if it has images with labels.
std::optional<Table> as_list_of_images(const io::Path& file, const ReadOptions& options) {
  try {
    const Table table(io::map_text(io::uncompressed(file)), file, options);
    return table.has_labels() ? std::optional(table) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool describes_folder(const io::Path& table) {
  return bare_name(table) == "labels" || bare_name(table) == "metadata" ||
         role_of_word(bare_name(table)) == Role::kTrain;
}

// The tables that come before class folders: those in which the user has named a column, or whose own names say so.
Paths leading_tables(const Paths& tables, const ReadOptions& options) {
  const bool asked = !(options.given.images_key + options.given.labels_key + options.given.groups_key).empty();
  for (const io::Path& file : tables) {
    const std::optional<Table> table =
        asked || describes_folder(file) ? as_list_of_images(file, options) : std::nullopt;
    if (!table || (table->has_bare_names() && !asked)) continue;
    if (!role_of_word(bare_name(file))) return {file};
    return those(tables, [](const io::Path& other) { return role_of_word(bare_name(other)).has_value(); });
  }
  return {};
}

// Folders that only store the images look just like classes, so the user must hear of a table that went unused.
Catalog noting_unused(Catalog catalog, const Paths& tables, const ReadOptions& options) {
  for (const io::Path& file : tables) {
    if (!describes_folder(file) && !as_list_of_images(file, options)) continue;
    catalog.warnings.push_back(fmt::format("{} is not used; if it has the labels, give it as the data", file.string()));
  }
  return catalog;
}

// train/images.npy and test/images.npy
std::optional<Catalog> from_split_folders_of_arrays(const Paths& folders, const ReadOptions& options) {
  std::vector<Paths> files;
  for (const io::Path& folder : folders) {
    if (role_of_word(folder.filename().native())) files.push_back(those(io::list_folder(folder).files, is_array_file));
  }
  return read_array_files(files, options);
}

std::optional<Catalog> from_path(const io::Path& path, const ReadOptions& options, int depth);

std::optional<Catalog> from_folder(const io::Path& folder, const ReadOptions& options, int depth) {
  const io::Listing listing = io::list_folder(folder);
  const Paths tables = those(listing.files, is_table);
  if (const Paths leading = leading_tables(tables, options); !leading.empty()) return read_tables(leading, options);
  if (auto catalog = read_idx_files(listing.files, options)) return catalog;
  std::optional<Catalog> by_folder = read_class_folders(folder, io::list_images(folder), options);
  if (by_folder && by_folder->labels.all().size() > 1) return noting_unused(*by_folder, tables, options);
  if (auto catalog = read_cifar_binaries(listing.files)) return catalog;

  // A wrapping: the only folder with images or with anything at all, or torchvision's raw/.
  const Paths wrapped = those(listing.folders, [&](const io::Path& inner) {
    if (by_folder) return !io::list_images(inner).empty();
    return fs::is_directory(folder / "raw") ? inner.filename() == "raw" : !fs::is_empty(inner);
  });
  const Paths of_splits =
      those(tables, [](const io::Path& file) { return role_in_name(file.filename().native()).has_value(); });
  const Paths arrays = those(listing.files, is_array_file);
  if (wrapped.size() == 1 && of_splits.empty() && arrays.empty()) {
    if (auto catalog = from_path(wrapped.front(), options, depth + 1))
      return noting_unused(*std::move(catalog), tables, options);
  }
  if (auto catalog = read_array_files({arrays}, options)) return catalog;
  if (!tables.empty()) return read_tables(of_splits.empty() ? tables : of_splits, options);
  if (auto catalog = from_split_folders_of_arrays(listing.folders, options)) return catalog;
  if (by_folder) return by_folder;
  const Paths archives = those(listing.files, [](const io::Path& file) {
    return std::ranges::count(std::array{".zip", ".tar", ".tgz"}, io::extension_of(file)) > 0;
  });
  return archives.size() == 1 ? from_path(archives.front(), options, depth + 1) : std::nullopt;
}

std::optional<Catalog> from_file(const io::Path& file, const ReadOptions& options, int depth) {
  const auto beside = [&] { return io::list_folder(file.has_parent_path() ? file.parent_path() : ".").files; };
  if (is_table(file)) return read_tables({file}, options);
  if (const auto name = idx_name(file)) {
    return read_idx_files(
        those(beside(),
              [&](const io::Path& other) { return idx_name(other).value_or(IdxName{"/"}).prefix == name->prefix; }),
        options);
  }
  if (io::extension_of(file) == ".npy") {
    // The labels are in another file, of the same split.
    const auto role = role_in_name(file.filename().native());
    ReadOptions of_file = options;
    of_file.given.images_key = file.stem();
    const auto belongs = [&](const io::Path& other) {
      return io::extension_of(other) == ".npy" && role_in_name(other.filename().native()) == role;
    };
    return read_array_files({those(beside(), belongs)}, of_file);
  }
  if (is_array_file(file)) return read_array_files({Paths{file}}, options);
  if (io::is_archive(file)) return from_path(io::unpacked(file), options, depth + 1);
  return read_cifar_binaries({file});
}

std::optional<Catalog> from_path(const io::Path& path, const ReadOptions& options, int depth) {
  if (depth > kDeepestWrapping) return std::nullopt;
  return fs::is_directory(path) ? from_folder(path, options, depth) : from_file(path, options, depth);
}

}  // namespace

Catalog read_layout(const io::Path& path, const ReadOptions& options) {
  if (std::optional<Catalog> catalog = from_path(path, options, 0)) {
    if (options.given.groups_key.empty() || !catalog->groups.all().empty()) return *std::move(catalog);
    throw Error("found no column or array {:?} for the groups in {}", options.given.groups_key, path.string());
  }
  if (fs::is_directory(path) && !io::list_images(path).empty()) {
    throw MissingLabels(
        "{} has images but no labels: put them in a folder for each class, or list their paths and labels in "
        "labels.csv",
        path.string());
  }
  throw Error(
      "found no data set in {}: expected class folders of images, a CSV file, arrays (npz, npy, mat, pickle), IDX or "
      "CIFAR files, or a zip or tar of those",
      path.string());
}

}  // namespace flashcaps::data
