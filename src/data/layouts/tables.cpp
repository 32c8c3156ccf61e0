// From CSV files to images: finds the files that rows name, or reads the pixels that they hold.
#include "base/hash.h"
#include "data/image_axes.h"
#include "data/layouts/layouts.h"
#include "data/layouts/table.h"
#include "io/archive.h"
#include "io/cache.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

bool ends_with_path(const std::string& whole, const std::string& end) {
  return whole == end || whole.ends_with('/' + end);
}

// Tables often give a bare name, with or without its extension, or a path on another machine. If most paths do not
// exist as they stand, each is looked for among the images under the table's folder.
void find_moved_files(const io::Path& table, std::optional<Role> role, std::vector<std::string>& paths) {
  const io::Path folder = table.has_parent_path() ? table.parent_path() : ".";
  const auto exists = [&](const std::string& path) {
    std::error_code failure;
    return std::filesystem::exists(folder / path, failure);
  };
  if (2 * std::ranges::count_if(paths, exists) > std::ssize(paths)) return;
  std::multimap<std::string, std::string> by_name;
  for (const std::string& image : io::list_images(folder)) {
    by_name.emplace(io::Path(image).filename(), image);
    by_name.emplace(io::Path(image).stem(), image);
  }
  for (std::string& path : paths) {
    if (exists(path)) continue;
    std::vector<std::string> matches;
    for (auto [at, end] = by_name.equal_range(io::Path(path).filename()); at != end; ++at) {
      const std::string as_named = io::Path(at->second).replace_filename(at->first);
      if (ends_with_path(as_named, path) || ends_with_path(path, as_named)) matches.push_back(at->second);
    }
    // train/1.jpg for train.csv, and test/1.jpg for test.csv.
    const auto of_another_split = [&](const std::string& match) {
      return role_in_name(match.substr(0, match.find('/'))) != role;
    };
    if (!std::ranges::all_of(matches, of_another_split)) std::erase_if(matches, of_another_split);
    if (matches.size() > 1)
      throw Error("{:?} in {} could be {} or {}; give paths from the table's folder", path, table.string(), matches[0],
                  matches[1]);
    if (!matches.empty()) path = matches.front();
  }
}

void add_files(Table& table, const io::Path& file, std::optional<Role> role, const ReadOptions& options,
               Catalog& catalog) {
  std::vector<std::string> paths;
  std::map<std::string, std::string> labels;
  while (const std::optional<Table::Row> row = table.next()) {
    const auto [earlier, is_new] = labels.try_emplace(row->path, row->label);
    if (earlier->second != row->label) {
      throw Error("{}, gives {} the label {:?} after {:?}; an image takes exactly one", row->place, row->path,
                  row->label, earlier->second);
    }
    catalog.add_entry(row->label, row->role.value_or(role.value_or(Role::kTrain)), row->group);
    paths.push_back(row->path);
  }
  find_moved_files(file, role, paths);
  catalog.sources.push_back(file_source(file.parent_path(), std::move(paths), options));
}

void add_pixel_rows(Table& table, const io::Path& file, std::optional<Role> role, const ReadOptions& options,
                    Catalog& catalog) {
  const auto starts = std::make_shared<std::vector<io::CsvReader>>();
  while (const std::optional<Table::Row> row = table.next()) {
    catalog.add_entry(row->label, row->role.value_or(role.value_or(Role::kTrain)), row->group);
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
