// From CSV files to images: finds the files that rows name, or reads the pixels that they hold.
#include <set>
#include <span>

#include "base/hash.h"
#include "data/image_axes.h"
#include "data/layouts/layouts.h"
#include "data/layouts/table.h"
#include "io/archive.h"
#include "io/cache.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

std::optional<Role> role_of_folder(const std::string& path) {
  const size_t slash = path.find('/');
  return slash == std::string::npos ? std::nullopt : role_in_name(path.substr(0, slash));
}

// "a/b/c", "b/c" and "c"
std::vector<std::string> endings_of(const std::string& path) {
  std::vector<std::string> endings{path};
  for (size_t slash = 0; (slash = path.find('/', slash)) != std::string::npos;) endings.push_back(path.substr(++slash));
  return endings;
}

// Tables often give a bare name, with or without its extension, or a path on another machine. If most paths do not
// exist as they stand, each is looked for among the images under the table's folder that no other table has `taken`.
void find_moved_files(const io::Path& table, std::optional<Role> role, const std::set<std::string>& taken,
                      std::vector<std::string>& paths) {
  const io::Path folder = table.has_parent_path() ? table.parent_path() : ".";
  const auto exists = [&](const std::string& path) {
    std::error_code failure;
    return std::filesystem::is_regular_file(folder / path, failure);
  };
  if (2 * std::ranges::count_if(paths, exists) > std::ssize(paths)) return;
  std::set<std::string> images;
  std::map<std::string, std::vector<std::string>> by_ending;
  for (const std::string& image : io::list_images(folder)) {
    if (taken.contains(image)) continue;
    images.insert(image);
    for (const std::string& name : std::set{image, io::Path(image).replace_extension().string()}) {
      for (const std::string& ending : endings_of(name)) by_ending[ending].push_back(image);
    }
  }
  for (std::string& path : paths) {
    if (exists(path)) continue;
    std::vector<std::string> matches = by_ending[path];
    for (const std::string& ending : endings_of(path)) {
      if (matches.empty() && images.contains(ending)) matches.push_back(ending);
    }
    // train/1.jpg for train.csv, and test/1.jpg for test.csv.
    const auto of_another_split = [&](const std::string& match) {
      return role_of_folder(match) != role.value_or(Role::kTrain);
    };
    if (!std::ranges::all_of(matches, of_another_split)) std::erase_if(matches, of_another_split);
    if (matches.size() > 1)
      throw Error("{:?} in {} could be {} or {}; give paths from the table's folder", path, table.string(), matches[0],
                  matches[1]);
    if (!matches.empty()) path = matches.front();
  }
}

void add_row(const Table::Row& row, std::optional<Role> role, Catalog& catalog) {
  for (const auto& [column, value] : row.possible_ids) catalog.possible_ids[column].set(catalog.entries.size(), value);
  catalog.add_entry(row.label, row.role.value_or(role.value_or(Role::kTrain)), row.group);
}

void add_files(Table& table, const io::Path& file, std::optional<Role> role, const ReadOptions& options,
               Catalog& catalog) {
  std::vector<std::string> paths;
  std::map<std::string, std::string> labels;
  bool names_splits = role.has_value();
  while (const std::optional<Table::Row> row = table.next()) {
    const auto [earlier, is_new] = labels.try_emplace(row->path, row->label);
    if (earlier->second != row->label) {
      throw Error("{}, gives {} the label {:?} after {:?}; an image takes exactly one", row->place, row->path,
                  row->label, earlier->second);
    }
    add_row(*row, role, catalog);
    names_splits |= row->role.has_value();
    paths.push_back(row->path);
  }
  std::set<std::string> taken;
  for (const ImageSource& source : catalog.sources) {
    for (int64_t index = 0; index < source.count; ++index) taken.insert(source.name(index));
  }
  find_moved_files(file, role, taken, paths);
  // A table that says nothing of splits may still list the folders train/ and test/.
  if (!names_splits &&
      std::ranges::all_of(paths, [](const std::string& path) { return role_of_folder(path).has_value(); })) {
    const auto entries = std::span(catalog.entries).last(paths.size());
    for (size_t row = 0; row < paths.size(); ++row)
      entries[row].role = role_of_folder(paths[row]).value_or(Role::kTrain);
  }
  catalog.sources.push_back(file_source(file.parent_path(), std::move(paths), options));
}

void add_pixel_rows(Table& table, const io::Path& file, std::optional<Role> role, const ReadOptions& options,
                    Catalog& catalog) {
  const auto starts = std::make_shared<std::vector<io::CsvReader>>();
  while (const std::optional<Table::Row> row = table.next()) {
    add_row(*row, role, catalog);
    starts->push_back(row->start);
  }
  const auto pixels = [=, name = file.string()](int64_t index) {
    return as_images(table.pixels((*starts)[index]), name, options, {.count = 1});
  };
  // The first row stands for all in the names and the stamps.
  io::Array like_first = pixels(0);
  like_first.shape[0] = std::ssize(*starts);
  ImageSource source = array_source(like_first, file, file.filename());
  const std::vector<size_t>& columns = table.pixel_columns();
  source.stamp = [of_row = source.stamp, of_columns = hash_bytes(bytes_of(columns.data(), columns.size()))](
                     int64_t index) { return of_row(index) ^ of_columns; };
  source.array.reset();
  source.read = [=](int64_t index, int64_t /*wanted_side*/) { return image_of(pixels(index).row(0)); };
  catalog.sources.push_back(std::move(source));
}

}  // namespace

Catalog read_tables(const Paths& tables, const ReadOptions& options) {
  std::map<std::optional<Role>, io::Path> by_role;
  for (const io::Path& file : tables) {
    const auto [other, is_new] = by_role.try_emplace(role_in_name(file.filename().native()), file);
    if (!is_new)
      throw Error("{} and {} could each be the data; give the one to use", other->second.string(), file.string());
  }
  Catalog catalog{.layout = "csv"};
  for (const auto& [role, file] : by_role) {
    Table table(io::map_text(io::uncompressed(file)), file, options);
    if (table.has_labels()) {
      (table.pixel_columns().empty() ? add_files : add_pixel_rows)(table, file, role, options, catalog);
    } else if (role == Role::kTest && !catalog.sources.empty()) {
      catalog.warnings.push_back(fmt::format("{} has no labels; left out", file.string()));
    } else {
      throw Error(
          "found no rows with a label and a path or pixels in {}; call the columns label and path, or name them "
          "with --set labels_key=COLUMN --set images_key=COLUMN",
          file.string());
    }
  }
  catalog.check_typed_labels();
  return catalog;
}

}  // namespace flashcaps::data
