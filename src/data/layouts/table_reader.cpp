// From tables to images: finds the files that rows name, or reads the pixels that they hold.
#include "data/layouts/table_reader.h"

#include <fmt/ranges.h>

#include <ranges>
#include <span>
#include <unordered_set>

#include "base/hash.h"
#include "data/image_axes.h"
#include "data/label_lists.h"
#include "io/archive.h"

namespace flashcaps::data {
namespace {

void add_row(const Table::Row& row, std::optional<Role> role, Catalog& catalog) {
  if (is_joined(row.label))
    catalog.count_list(
        fmt::format("{}, marks {}", row.place, parts_of(row.label).empty() ? "no label" : "several labels"));
  if (row.label.empty() && catalog.first_without_label.empty())
    catalog.first_without_label = row.place + ", has no label";
  for (const auto& [column, value] : row.possible_ids) catalog.possible_ids[column].set(catalog.entries.size(), value);
  catalog.add_entry(row.label, row.role.value_or(role.value_or(Role::kTrain)), row.group);
}

std::string normal(const std::string& path) { return io::Path(path).lexically_normal(); }

// The labels of each path that has rows with different ones.
std::unordered_map<std::string, std::string> labels_of_repeated_rows(Table table, Catalog& catalog) {
  std::unordered_map<std::string, std::string> first_labels, lists;
  while (const std::optional<Table::Row> row = table.next()) {
    const std::string path = normal(row->path);
    const std::string& first = first_labels.try_emplace(path, row->label).first->second;
    if (first == row->label || whole_number(first).value_or(first) == whole_number(row->label)) continue;
    const auto [list, is_new] = lists.try_emplace(path, first);
    if (is_new)
      catalog.count_list(
          fmt::format("{}, gives {} the label {:?} after {:?}", row->place, row->path, row->label, first));
    list->second = joined({list->second, row->label});
  }
  return lists;
}

void add_files(Table& table, const TableSet& tables, std::optional<Role> role, const ReadOptions& options,
               ImageFinder& finder, Catalog& catalog, std::vector<std::string>& files) {
  std::vector<std::string> paths;
  const auto lists = labels_of_repeated_rows(table, catalog);
  std::unordered_map<std::string, std::pair<std::optional<Role>, std::string>> merged;  // Its split and its group.
  bool names_splits = role.has_value();
  while (const std::optional<Table::Row> row = table.next()) {
    const std::string path = lists.empty() ? "" : normal(row->path);
    if (!lists.empty()) {
      const auto [first, is_new] = merged.try_emplace(path, row->role, row->group);
      if (first->second != std::pair(row->role, row->group))
        throw Error("{}, gives {} another split or group than an earlier row", row->place, row->path);
      if (!is_new) continue;
    }
    add_row(*row, role, catalog);
    if (lists.contains(path)) catalog.entries.back().label = catalog.add_label(lists.at(path));
    names_splits |= row->role.has_value();
    paths.push_back(row->path);
  }
  const io::Path& file = tables.by_role.at(role);
  const std::unordered_set<std::string> taken(files.begin(), files.end());
  const std::vector<std::string> found =
      finder.find(file, role, paths, [&](const std::string& image) { return taken.contains(image); });
  for (size_t row = 0; row < paths.size(); ++row) {
    const io::Path whole = found[row].empty() ? file.parent_path() / paths[row] : io::Path(found[row]);
    paths[row] = whole.is_absolute() || tables.folder.empty() ? whole : whole.lexically_relative(tables.folder);
  }
  files.insert(files.end(), found.begin(), found.end());
  // A table that says nothing of splits may still list the folders train/ and test/.
  if (!names_splits &&
      std::ranges::all_of(paths, [](const std::string& path) { return role_of_folder(path).has_value(); })) {
    const auto entries = std::span(catalog.entries).last(paths.size());
    for (size_t row = 0; row < paths.size(); ++row)
      entries[row].role = role_of_folder(paths[row]).value_or(Role::kTrain);
  }
  catalog.sources.push_back(file_source(tables.root / tables.folder, std::move(paths), options));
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

// A label without a column in one of the tables would count as absent from all its images.
void require_same_label_columns(const Table& table, const io::Path& file, const std::set<std::string>& earlier) {
  std::vector<std::string> differing;
  std::ranges::set_symmetric_difference(table.label_columns(), earlier, std::back_inserter(differing));
  if (!differing.empty())
    throw Error("{} and the table before it must have the same 0/1 columns, and only one has {:?}", file.string(),
                differing.front());
}

}  // namespace

Table open_table(const io::Path& file, const ReadOptions& options) {
  return {io::map_text(io::uncompressed(file)), file, options};
}

std::string without_labels(const io::Path& file, const Table& table) {
  constexpr size_t kMostListed = 12;
  const std::vector<std::string>& names = table.column_names();
  return fmt::format(
      "found no rows with a label and a path or pixels in {}{}; call the columns label and path, or name them with "
      "--set labels_key=COLUMN --set images_key=COLUMN",
      file.string(),
      names.size() < 2 ? ""
                       : fmt::format(", whose columns are {}{}", fmt::join(names | std::views::take(kMostListed), ", "),
                                     names.size() > kMostListed ? " and more" : ""));
}

Catalog read_tables(const TableSet& tables, const ReadOptions& options, ImageFinder& finder,
                    std::vector<std::string>& files) {
  Catalog catalog{.layout = "csv"};
  std::set<std::string> label_columns;
  for (const auto& [role, name] : tables.by_role) {
    const io::Path file = tables.root / name;
    Table table = open_table(file, options);
    if (catalog.sources.empty()) {
      label_columns = table.label_columns();
      for (const std::string& column : table.unused_flag_columns())
        catalog.warnings.push_back(fmt::format("the 0/1 column {:?} is left out; rename it if it is a label", column));
    } else if (table.has_labels()) {
      require_same_label_columns(table, file, label_columns);
    }
    if (table.has_labels() && table.pixel_columns().empty()) {
      add_files(table, tables, role, options, finder, catalog, files);
    } else if (table.has_labels()) {
      add_pixel_rows(table, file, role, options, catalog);
    } else if (role == Role::kTest && !catalog.sources.empty()) {
      catalog.warnings.push_back(fmt::format("{} has no labels; left out", file.string()));
    } else {
      throw Error("{}", without_labels(file, table));
    }
  }
  std::vector<std::string> all_but_test;
  for (size_t at = 0; at < files.size(); ++at) {
    if (catalog.entries[at].role != Role::kTest) all_but_test.push_back(files[at]);
  }
  const size_t before = catalog.entries.size();
  find_label_lists(catalog, options, !label_columns.empty());
  catalog.settle_labels();
  if (catalog.entries.size() < before) files = std::move(all_but_test);
  catalog.check_typed_labels();
  return catalog;
}

}  // namespace flashcaps::data
