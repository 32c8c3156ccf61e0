#include "data/layouts/table.h"

#include <charconv>
#include <cmath>
#include <regex>
#include <unordered_set>

#include "base/hash.h"
#include "base/text.h"
#include "data/id_names.h"
#include "data/label_lists.h"
#include "data/layouts/lists.h"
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

// Spreadsheets turn the id 3 into 3.0.
std::string as_id(const std::string& text) {
  return text.find_first_of(".,") == std::string::npos ? text : whole_number(text).value_or(text);
}

// Of "0 12 255" or "[0, 12, 255]".
std::vector<std::string_view> values_in(std::string_view cell) {
  constexpr const char* kBetween = " ,[]\"\r\n";
  std::vector<std::string_view> values;
  for (size_t start = 0, end = 0; (start = cell.find_first_not_of(kBetween, end)) != std::string_view::npos;) {
    end = std::min(cell.find_first_of(kBetween, start), cell.size());
    values.push_back(cell.substr(start, end - start));
  }
  return values;
}

bool is_number(std::string_view cell) { return number_in(cell).has_value(); }

bool holds_pixels(std::string_view cell) {
  const std::vector<std::string_view> values = values_in(cell);
  return values.size() >= kLeastPixels && std::ranges::all_of(values, is_number);
}

// Nothing for other values than zero and one.
std::optional<bool> flag_in(const std::vector<std::string_view>& cells, size_t column) {
  if (column >= cells.size()) return std::nullopt;
  const std::string word = lower_case(io::csv_value(cells[column]));
  if (word == "true" || word == "yes") return true;
  if (word == "false" || word == "no") return false;
  const std::optional<double> number = number_in(word);
  return number == 0 || number == 1 ? std::optional(number == 1) : std::nullopt;
}

// Columns that describe an image, and that nobody classifies by.
bool describes_the_file(const std::string& name) {
  static const std::regex pattern(
      "|(?:image|img|file)?(?:width|height|size|bytes|format|mode|channels)|licen[cs]e.*|author|photographer|owner|"
      "credit|copyright|.*url|date|time|timestamp|fold|[xy](?:min|max|[12])|roi[xy][12]|md5|sha\\d*|hash|caption|text|"
      "notes?|comments?|is(?:train|val|valid|test)");
  return std::regex_match(squeezed(name.substr(0, 200)), pattern);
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
  if (io::extension_of(name_) == ".jsonl") {
    text_ = io::Bytes::own(json_lines_as_csv(text_.view, name_));
    added_lines_ = 1;
  }
  find_start(options, true);
  if (width_ == 0) find_start(options, false);
  if (width_ <= 1 && added_lines_ == 0) {
    text_ = io::Bytes::own(list_as_csv(text_.view));
    width_ = 0;
    find_start(options, true);
  }
  if (width_ == 0) return;
  for (size_t column = 0; column < width_; ++column)
    names_.push_back(has_header() ? io::csv_value(header_[column]) : std::to_string(column + 1));
  if (!options.given.groups_key.empty() && columns_.label && !columns_.group) {
    throw Error("{} has no column {:?} for the groups", name_, options.given.groups_key);
  }
  if (!columns_.label && options.label_names().front() == squeezed(kOneHot)) {
    for (const Profile& profile : profiles()) {
      if (!profile.is_binary) continue;
      if (std::ranges::count(names_, names_[profile.column]) > 1)
        throw Error("{} has two columns called {:?}", name_, names_[profile.column]);
      columns_.one_hot.push_back(profile.column);
    }
    has_labels_ = columns_.one_hot.size() > 1;
  }
  for (io::CsvReader ahead = rows_; columns_.label && !has_labels_ && ahead.next(cells_);) {
    has_labels_ = *columns_.label < cells_.size() && !cells_[*columns_.label].empty();
  }
  find_possible_ids();
}

std::vector<Table::Profile> Table::profiles() const {
  std::vector<Profile> profiles;
  // A row of pixels has no columns to spare, unless they are all in one.
  for (size_t column = 0; column < width_ && columns_.pixels.size() <= 1; ++column) {
    const bool has_a_use = column == columns_.path || column == columns_.split || column == columns_.group ||
                           std::ranges::count(columns_.pixels, column) > 0;
    if (!has_a_use && !describes_the_file(names_[column])) profiles.push_back({.column = column});
  }
  std::vector<std::unordered_set<std::string_view>> values(profiles.size());
  struct Counts {
    size_t zeros, ones, blanks, minus_ones;
  };
  std::vector<Counts> counts(profiles.size());
  size_t count = 0;
  Cells cells;
  for (io::CsvReader rows = rows_; !profiles.empty() && rows.next(cells); ++count) {
    for (size_t at = 0; at < profiles.size() && cells != header_; ++at) {
      const size_t column = profiles[at].column;
      if (const std::optional<bool> flag = flag_in(cells, column)) {
        ++(*flag ? counts[at].ones : counts[at].zeros);
      } else if (column >= cells.size() || is_missing(io::csv_value(cells[column]))) {
        ++counts[at].blanks;
      } else if (number_in(cells[column]) == -1) {
        ++counts[at].minus_ones;
      }
      if (column < cells.size()) values[at].insert(cells[column]);
    }
  }
  for (size_t at = 0; at < profiles.size(); ++at) {
    // Blank, "uncertain" and a few spoilt cells are for the reader to name. Without zeros or blanks, -1 is a class.
    const auto [zeros, ones, blanks, minus_ones] = counts[at];
    const size_t fitting = zeros + ones + blanks + (zeros + blanks > 0 ? minus_ones : 0);
    profiles[at].is_binary = has_header() && zeros + ones > 0 && 10 * fitting >= 9 * count;
    profiles[at].distinct = values[at].size();
    profiles[at].repeats = values[at].size() <= std::max<size_t>(3, count / 2);
  }
  return profiles;
}

std::set<std::string> Table::label_columns() const {
  std::set<std::string> names;
  for (const size_t column : columns_.one_hot) names.insert(names_[column]);
  return names;
}

std::vector<std::string> Table::unused_flag_columns() const {
  std::vector<size_t> unused;
  for (size_t column = 0; column < width_ && !columns_.one_hot.empty(); ++column) {
    if (!names_[column].empty() && describes_the_file(names_[column])) unused.push_back(column);
  }
  Cells cells;
  for (io::CsvReader rows = rows_; !unused.empty() && rows.next(cells);)
    std::erase_if(unused, [&](size_t column) { return cells != header_ && !flag_in(cells, column); });
  std::vector<std::string> names(unused.size());
  std::ranges::transform(unused, names.begin(), [&](size_t column) { return names_[column]; });
  return names;
}

std::vector<std::string> Table::possible_labels() const {
  const std::vector<Profile> all = profiles();
  // "a.jpg CC-BY by Owner" is a sentence.
  if (!has_header() && std::ranges::count(all, 1, &Profile::distinct) > 1) return {};
  bool is_one_hot = std::ranges::count_if(all, &Profile::is_binary) > 1;
  Cells cells;
  for (io::CsvReader rows = rows_; is_one_hot && rows.next(cells);) {
    const auto is_hot = [&](const Profile& of) { return of.is_binary && flag_in(cells, of.column) == true; };
    const auto is_spoilt = [&](const Profile& of) { return of.is_binary && !flag_in(cells, of.column); };
    is_one_hot = std::ranges::any_of(all, is_spoilt) || std::ranges::count_if(all, is_hot) == 1;
  }
  std::vector<std::string> keys;
  for (const Profile& profile : all) {
    const std::string& name = names_[profile.column];
    const bool is_id =
        names_ids(name) && !std::regex_search(name.substr(0, 200), std::regex("class|label|categ", std::regex::icase));
    if (profile.distinct > 1 && profile.repeats && !is_id && !(is_one_hot && profile.is_binary)) keys.push_back(name);
  }
  if (std::ranges::count_if(all, &Profile::is_binary) < 2) return keys;
  // Beside other candidates, 0/1 columns may also be traits, of which any one could be the label.
  const auto is_other = [&](const Profile& of) {
    return !of.is_binary && std::ranges::count(keys, names_[of.column]) > 0;
  };
  if (std::ranges::none_of(all, is_other)) keys.clear();
  keys.insert(keys.begin(), kOneHot);
  return keys;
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
void Table::find_start(const ReadOptions& options, bool needs_labels) {
  int64_t earliest = INT64_MAX;
  for (const char delimiter : {',', ';', '\t'}) {
    io::CsvReader rows(text_.view, delimiter);
    Cells above;
    for (int count = 0; count <= kMostTitleRows; ++count) {
      const io::CsvReader before = rows;
      if (!rows.next(cells_) || rows.line() >= earliest) break;
      if (cells_.size() > io::CsvReader::kMostCells)
        throw Error("{} has more columns than the limit of {}", name_, io::CsvReader::kMostCells);
      const std::optional<Columns> named = named_columns(cells_, rows, options, needs_labels);
      std::optional<Columns> columns = named ? named : unnamed_columns(cells_, options);
      if (!named && columns && columns->pixels.size() > 1 && counts_from_zero(cells_)) columns.reset();
      if (columns) {
        earliest = rows.line();
        columns_ = *columns;
        width_ = cells_.size();
        header_ = named ? cells_ : Cells();
        rows_ = named ? rows : before;
        // Under a header that we do not understand, any of many columns may be the label.
        if (!named && width_ > 2 && above.size() == width_ && !counts_from_zero(above)) {
          columns_.label.reset();
          header_ = above;
        }
        break;
      }
      above = cells_;
    }
  }
}

std::optional<Table::Columns> Table::named_columns(const Cells& cells, io::CsvReader below, const ReadOptions& options,
                                                   bool needs_labels) const {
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
  Columns columns{find(options.names(&LayoutHints::images_key, {"path", "filepath", "imagepath", "imgpath", "filename",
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
  const bool is_header = std::ranges::none_of(cells, holds_pixels);
  if (const auto cell = find_value(holds_pixels); cell && is_header && !columns.path) columns.pixels = {*cell};
  if (columns.path && *columns.path < first.size() && holds_pixels(first[*columns.path]))
    columns.pixels = {std::exchange(columns.path, std::nullopt).value()};
  if (columns.path || !columns.pixels.empty()) return columns;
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
  return columns.path && (columns.label || !needs_labels) ? std::optional(columns) : std::nullopt;
}

std::optional<Table::Columns> Table::unnamed_columns(const Cells& cells, const ReadOptions& options) {
  Columns columns;
  std::vector<size_t> others;
  for (size_t column = 0; column < cells.size(); ++column) {
    const std::string cell = io::csv_value(cells[column]);
    // Under the wrong delimiter a whole row is one cell, which may end like a path.
    if (!columns.path && io::has_image_extension(cell) &&
        (cells.size() > 1 || cell.find_first_of(",;\t") == std::string::npos)) {
      columns.path = column;
    } else if (cells.size() > 2 && columns.path && !columns.split && role_of_word(cell)) {
      columns.split = column;
    } else {
      others.push_back(column);
    }
  }
  if (columns.path) {
    const std::string key = options.label_names().front();
    for (const size_t column : others) {
      if (key == std::to_string(column + 1) || (others.size() == 1 && options.given.labels_key.empty()))
        columns.label = column;
    }
    return columns;
  }
  if (cells.size() <= kLeastPixels || !std::all_of(cells.begin() + 1, cells.end(), is_number)) return std::nullopt;
  if (options.given.labels_key.empty()) columns.label = 0;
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
  row.place = fmt::format("{}, line {}", name_, rows_.line() - added_lines_);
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
  if (columns_.label && *columns_.label < cells_.size() && !io::csv_value(cells_[*columns_.label]).empty())
    row.label = cell(columns_.label, "label");
  std::vector<std::string> marked;
  for (const size_t column : columns_.one_hot) {
    const std::optional<bool> flag = flag_in(cells_, column);
    if (!flag) throw Error("{}, has neither 0 nor 1 in the column {}", row.place, names_[column]);
    if (*flag) marked.push_back(names_[column]);
  }
  if (!columns_.one_hot.empty()) row.label = marked.size() == 1 ? marked.front() : joined(marked);
  if (!ignores_groups_) row.group = as_id(cell(columns_.group, "group"));
  for (const size_t column : columns_.possible_ids) {
    if (column < cells_.size()) row.possible_ids.emplace_back(names_[column], as_id(io::csv_value(cells_[column])));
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
  const bool in_one_cell = columns_.pixels.size() == 1;
  const Cells given = in_one_cell ? values_in(cells[columns_.pixels[0]]) : Cells();
  for (size_t at = 0; at < (in_one_cell ? given.size() : columns_.pixels.size()); ++at) {
    const size_t column = columns_.pixels[in_one_cell ? 0 : at];
    const std::string_view text = in_one_cell ? given[at] : cells[column];
    const std::optional<double> value = number_in(text);
    if (!value || !std::isfinite(*value)) {
      throw Error("{}, line {}, has {:?} in column {}, where a pixel's value belongs", name_,
                  start.line() - added_lines_, text.substr(0, 40), column + 1);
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
