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

// The tables whose names say that they describe the folder, and so come before its class folders.
Paths leading_tables(const Paths& tables, const ReadOptions& options) {
  const auto lists_images = [&](const io::Path& file) {
    try {
      return Table(io::map_text(io::uncompressed(file)), file, options).has_labels();
    } catch (const Error&) {
      return false;
    }
  };
  const Paths of_splits = those(tables, [](const io::Path& file) { return role_of_word(bare_name(file)).has_value(); });
  if (std::ranges::any_of(of_splits, [&](const io::Path& file) {
        return role_of_word(bare_name(file)) == Role::kTrain && lists_images(file);
      })) {
    return of_splits;
  }
  for (const io::Path& file : tables) {
    if ((bare_name(file) == "labels" || bare_name(file) == "metadata") && lists_images(file)) return {file};
  }
  return {};
}

std::optional<Catalog> from_path(const io::Path& path, const ReadOptions& options, int depth);

std::optional<Catalog> from_folder(const io::Path& folder, const ReadOptions& options, int depth) {
  const auto [files, folders] = io::list_folder(folder);
  const Paths tables = those(files, is_table);
  if (const Paths leading = leading_tables(tables, options); !leading.empty()) return read_tables(leading, options);
  if (auto catalog = read_idx_files(files, options)) return catalog;
  std::optional<Catalog> by_folder = read_class_folders(folder, io::list_images(folder), options);
  if (by_folder && by_folder->labels.all().size() > 1) return by_folder;
  if (auto catalog = read_cifar_binaries(files)) return catalog;
  const Paths of_splits =
      those(tables, [](const io::Path& file) { return role_in_name(file.filename().native()).has_value(); });
  const Paths arrays = those(files, is_array_file);
  if (folders.size() == 1 && of_splits.empty() && arrays.empty()) {
    if (auto catalog = from_path(folders.front(), options, depth + 1)) return catalog;
  }
  if (auto catalog = read_array_files(arrays, options)) return catalog;
  if (!tables.empty()) return read_tables(of_splits.empty() ? tables : of_splits, options);
  // torchvision's raw/ has processed/ beside it.
  if (folders.size() > 1 && fs::is_directory(folder / "raw")) {
    if (auto catalog = read_idx_files(io::list_folder(folder / "raw").files, options)) return catalog;
  }
  if (by_folder || files.size() != 1 || !folders.empty()) return by_folder;
  return io::is_archive(files.front()) ? from_path(files.front(), options, depth + 1) : std::nullopt;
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
    return read_array_files(those(beside(),
                                  [&](const io::Path& other) {
                                    return io::extension_of(other) == ".npy" &&
                                           role_in_name(other.filename().native()) == role;
                                  }),
                            of_file);
  }
  if (is_array_file(file)) return read_array_files({file}, options);
  if (io::is_archive(file)) return from_path(io::unpacked(file), options, depth + 1);
  return read_cifar_binaries({file});
}

std::optional<Catalog> from_path(const io::Path& path, const ReadOptions& options, int depth) {
  if (depth > kDeepestWrapping) return std::nullopt;
  return fs::is_directory(path) ? from_folder(path, options, depth) : from_file(path, options, depth);
}

}  // namespace

Catalog read_layout(const io::Path& path, const ReadOptions& options) {
  if (std::optional<Catalog> catalog = from_path(path, options, 0)) return *std::move(catalog);
  if (fs::is_directory(path) && !io::list_images(path).empty()) {
    throw Error(
        "{} has images but no labels: put them in a folder for each class, or list their paths and labels in "
        "labels.csv",
        path.string());
  }
  throw Error(
      "found no data set in {}: expected class folders of images, a CSV file, arrays (npz, npy, mat, pickle), IDX or "
      "CIFAR files, "
      "or a zip or tar of those",
      path.string());
}

}  // namespace flashcaps::data
