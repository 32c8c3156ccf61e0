#include "data/layouts/table.h"

#include <charconv>
#include <cmath>

#include "base/hash.h"
#include "data/groups.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

constexpr int kMostTitleRows = 20;
constexpr size_t kLeastPixels = 16;

std::optional<double> number_in(std::string_view cell) {
  double value = 0;
  const auto parses = [&](std::string_view text) {
    const auto [end, failure] = std::from_chars(text.begin(), text.end(), value);
    return failure == std::errc() && end == text.end();
  };
  if (parses(cell)) return value;
  // Quotes, or a decimal comma.
  std::string text = io::csv_value(cell);
  std::ranges::replace(text, ',', '.');
  return parses(text) ? std::optional(value) : std::nullopt;
}

// Spreadsheets and NumPy turn the label 3 into 3.0 or 3.00e+00.
std::string as_whole_number(const std::string& text) {
  const double number =
      text.find_first_of(".,+") == std::string::npos || text.starts_with('+') ? NAN : number_in(text).value_or(NAN);
  return number == std::floor(number) && std::abs(number) < 1e15 ? std::to_string(std::llround(number)) : text;
}

// The header that pandas gives to columns without names.
bool counts_from_zero(const std::vector<std::string_view>& cells) {
  for (size_t column = 0; column < cells.size(); ++column) {
    if (cells[column] != std::to_string(column)) return false;
  }
  return true;
}

}  // namespace

Table::Table(io::Bytes text, std::string name, const ReadOptions& options)
    : text_(std::move(text)), name_(std::move(name)), rows_({}, ','), ignores_groups_(options.ignores_groups) {
  find_start(options);
  find_possible_ids();
  if (!options.given.groups_key.empty() && columns_.label && !columns_.group) {
    throw Error("{} has no column {:?} for the groups", name_, options.given.groups_key);
  }
  if (!options.given.labels_key.empty() && header_.empty()) columns_.label.reset();
  for (io::CsvReader ahead = rows_; columns_.label && !has_labels_ && ahead.next(cells_);) {
    has_labels_ = *columns_.label < cells_.size() && !cells_[*columns_.label].empty();
  }
}

// Numbers are ids only if their column's name says so; otherwise they are ages, sizes or pixels.
void Table::find_possible_ids() {
  io::CsvReader(rows_).next(cells_);
  for (size_t column = 0; column < header_.size(); ++column) {
    if (column == columns_.path || column == columns_.label || column == columns_.split) continue;
    if (column >= cells_.size() || !number_in(cells_[column]) || names_ids(io::csv_value(header_[column])))
      columns_.possible_ids.push_back(column);
  }
}

// The first row, under any delimiter, that is a header or looks like data.
void Table::find_start(const ReadOptions& options) {
  int64_t earliest = INT64_MAX;
  for (const char delimiter : {',', ';', '\t'}) {
    io::CsvReader rows(text_.view, delimiter);
    Cells above;
    for (int count = 0; count <= kMostTitleRows; ++count) {
      const io::CsvReader before = rows;
      if (!rows.next(cells_) || rows.line() >= earliest) break;
      if (cells_.size() > io::CsvReader::kMostCells)
        throw Error("{} has more columns than the limit of {}", name_, io::CsvReader::kMostCells);
      const std::optional<Columns> named = named_columns(cells_, rows, options);
      std::optional<Columns> columns = named ? named : unnamed_columns(cells_);
      if (!named && columns && !columns->pixels.empty() && counts_from_zero(cells_)) columns.reset();
      if (columns) {
        earliest = rows.line();
        columns_ = *columns;
        width_ = cells_.size();
        header_ = named ? cells_ : Cells();
        // Under a header that we do not understand, the first of many columns need not be the label.
        if (!named && width_ > 2 && above.size() == width_ && !counts_from_zero(above)) columns_.label.reset();
        rows_ = named ? rows : before;
        break;
      }
      above = cells_;
    }
  }
}

std::optional<Table::Columns> Table::named_columns(const Cells& cells, io::CsvReader below,
                                                   const ReadOptions& options) const {
  if (cells.size() == 1) return std::nullopt;
  std::vector<std::string> names;
  for (const std::string_view cell : cells) names.push_back(squeezed(cell));
  const auto find = [&](const std::vector<std::string>& wanted) -> std::optional<size_t> {
    for (const std::string& name : wanted) {
      if (std::ranges::count(names, name) > 1) throw Error("{} has two columns called {:?}", name_, name);
      if (const auto found = std::ranges::find(names, name); found != names.end()) return found - names.begin();
    }
    return std::nullopt;
  };
  Columns columns{find(options.names(&Reading::images_key, {"path", "filepath", "imagepath", "imgpath", "filename",
                                                            "file", "imagename", "image", "img"})),
                  find(options.label_names()), find({"split"}), find(options.group_names())};
  // Columns with other names show what they are by their first value.
  Cells first;
  below.next(first);
  const auto find_value = [&](const auto& test) -> std::optional<size_t> {
    for (size_t column = 0; column < std::min(first.size(), names.size()); ++column) {
      if (column != columns.label && column != columns.path && column != columns.group &&
          test(io::csv_value(first[column])))
        return column;
    }
    return std::nullopt;
  };
  if (!columns.split) columns.split = find_value(role_of_word);
  if (!columns.path && columns.label && options.given.images_key.empty())
    columns.path = find_value(io::has_image_extension);
  if (columns.path) return columns;
  const std::vector<std::string> identifiers{"imageid", "id", "name", "index", "unnamed0"};
  for (size_t column = 0; column < names.size(); ++column) {
    const bool has_a_use = column == columns.label || column == columns.split || column == columns.group;
    if (!has_a_use && !names[column].empty() && std::ranges::count(identifiers, names[column]) == 0)
      columns.pixels.push_back(column);
  }
  const auto is_other = [&](size_t column) { return !names[column].starts_with("pixel"); };
  if (!std::ranges::all_of(columns.pixels, is_other)) std::erase_if(columns.pixels, is_other);
  if (columns.pixels.size() >= kLeastPixels) return columns.label ? std::optional(columns) : std::nullopt;
  columns.pixels.clear();
  if (options.given.images_key.empty()) columns.path = find({"imageid", "idcode", "id", "name"});
  columns.bare_names = true;
  return columns.path && columns.label ? std::optional(columns) : std::nullopt;
}

std::optional<Table::Columns> Table::unnamed_columns(const Cells& cells) {
  for (size_t column = 0; column < std::min<size_t>(cells.size(), 2); ++column) {
    const std::string cell = io::csv_value(cells[column]);
    // Under the wrong delimiter a whole row is one cell, which may end like a path.
    if (!io::has_image_extension(cell) || (cells.size() == 1 && cell.find_first_of(",;\t") != std::string::npos))
      continue;
    return Columns{column, cells.size() == 2 ? std::optional(1 - column) : std::nullopt};
  }
  const auto is_number = [](std::string_view cell) { return number_in(cell).has_value(); };
  if (cells.size() <= kLeastPixels || !std::all_of(cells.begin() + 1, cells.end(), is_number)) return std::nullopt;
  Columns columns{.label = 0};
  for (size_t column = 1; column < cells.size(); ++column) columns.pixels.push_back(column);
  return columns;
}

std::optional<Table::Row> Table::next() {
  Row row{rows_};
  // Files that were joined repeat their header.
  do {
    row.start = rows_;
    if (!rows_.next(cells_)) return std::nullopt;
  } while (cells_ == header_);
  row.place = fmt::format("{}, line {}", name_, rows_.line());
  if (rows_.quote_left_open()) throw Error("{}, opens a quote that is never closed", row.place);
  if (cells_.size() > width_ || (!columns_.pixels.empty() && cells_.size() <= columns_.pixels.back())) {
    throw Error("{}, has {} cells where the first row has {}", row.place, cells_.size(), width_);
  }
  const auto cell = [&](std::optional<size_t> column, const char* what) {
    std::string value = column && *column < cells_.size() ? io::csv_value(cells_[*column]) : "";
    if (column && is_missing(value)) throw Error("{}, has no {}", row.place, what);
    return value;
  };
  row.path = cell(columns_.path, "path");
  std::ranges::replace(row.path, '\\', '/');
  row.label = as_whole_number(cell(columns_.label, "label"));
  if (!ignores_groups_) row.group = as_whole_number(cell(columns_.group, "group"));
  for (const size_t column : columns_.possible_ids) {
    if (column < cells_.size())
      row.possible_ids.emplace_back(io::csv_value(header_[column]), as_whole_number(io::csv_value(cells_[column])));
  }
  if (const std::string split = cell(columns_.split, "split"); !split.empty()) {
    row.role = role_of_word(split);
    if (!row.role) throw Error("{}, has the split {:?}; it must be train, val or test", row.place, split);
  }
  return row;
}

io::Array Table::pixels(io::CsvReader start) const {
  Cells cells;
  start.next(cells);
  std::vector<double> values;
  bool all_whole = true;
  for (const size_t column : columns_.pixels) {
    const std::optional<double> value = number_in(cells[column]);
    if (!value || !std::isfinite(*value)) {
      throw Error("{}, line {}, has {:?} in column {}, where a pixel's value belongs", name_, start.line(),
                  cells[column].substr(0, 40), column + 1);
    }
    values.push_back(*value);
    all_whole &= *value == std::floor(*value) && std::abs(*value) < 1e9;
  }
  const auto as_array = [&](char kind, const auto& typed) {
    return io::dense_array({kind, sizeof(typed[0])}, {1, std::ssize(typed)},
                           io::Bytes::own(std::string(bytes_of(typed.data(), typed.size()))), name_);
  };
  return all_whole ? as_array('i', std::vector<int32_t>(values.begin(), values.end())) : as_array('f', values);
}

}  // namespace flashcaps::data
