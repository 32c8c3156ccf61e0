#include "data/reader/table.h"

#include <charconv>
#include <cmath>
#include <regex>
#include <set>

#include "base/hash.h"
#include "base/text.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

constexpr int kMostTitleRows = 20;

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

// The header that pandas gives to columns without names.
bool counts_from_zero(const Cells& cells) {
  size_t column = 0;
  return std::ranges::all_of(cells, [&](std::string_view cell) { return cell == std::to_string(column++); });
}

bool has_any_name(const Cells& cells, const std::vector<std::string>& names) {
  return std::ranges::any_of(cells, [&](auto cell) { return std::ranges::count(names, squeezed(cell)) > 0; });
}

bool has_path_or_pixels(const Cells& cells) {
  // Under the wrong delimiter a whole row is one cell, which may end like a path.
  if (cells.size() == 1)
    return io::names_a_sample(value_in(cells[0])) && cells[0].find_first_of(",;\t") == std::string::npos;
  return std::ranges::any_of(cells,
                             [](auto cell) { return io::names_a_sample(value_in(cell)) || holds_pixels(cell); }) ||
         (cells.size() > kLeastPixels && std::all_of(cells.begin() + 1, cells.end(), is_number) &&
          !counts_from_zero(cells));
}

}  // namespace

std::vector<std::string> path_names(const ReadOptions& options) {
  return options.names(&LayoutHints::images_key,
                       {"path", "filepath", "imagepath", "imgpath", "filename", "file", "imagename", "image", "img"});
}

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

bool holds_pixels(std::string_view cell) {
  const std::vector<std::string_view> values = values_in(cell);
  return values.size() >= kLeastPixels && std::ranges::all_of(values, is_number);
}

std::string value_in(std::string_view cell) {
  const std::string value = io::csv_value(cell);
  return value.substr(value.starts_with('\'') && value.find_first_of("=+-@", 1) == 1 ? 1 : 0);
}

std::string mark_in(std::string_view cell) {
  std::string word = lower_case(value_in(cell));
  if (word == "true" || word == "yes") return "1";
  if (word == "false" || word == "no") return "0";
  const std::optional<double> number = number_in(word);
  return number && std::isfinite(*number) ? fmt::format("{}", *number) : word;
}

Table::Table(io::Bytes text, std::string name, const ReadOptions& options, const io::NamesImage& exists)
    : name_(std::move(name)) {
  const bool is_json = io::extension_of(name_).starts_with(".json");
  if (is_json)
    text = io::Bytes::own(
        (io::extension_of(name_) == ".json" ? io::json_as_csv : io::json_lines_as_csv)(text.view, name_));
  const auto is_header = [paths = path_names(options), labels = options.label_names()](const Cells& cells) {
    const bool has_labels =
        has_any_name(cells, labels) && (cells.size() > kLeastPixels || has_any_name(cells, bare_names()));
    return cells.size() > 1 && (has_any_name(cells, paths) || has_labels) &&
           std::ranges::none_of(cells, io::names_a_sample);
  };
  const auto has_ids = [](const Cells& cells) { return cells.size() > 1 && has_any_name(cells, bare_names()); };
  const auto has_bare_name = [&](const Cells& cells) {
    return std::ranges::any_of(cells, [&](auto cell) { return exists(value_in(cell)); });
  };
  const auto find_bare_names = [&](const io::Bytes& of) {
    return find_start(of, has_ids, has_path_or_pixels) || find_start(of, counts_from_zero, has_bare_name);
  };
  if (!(find_start(text, is_header, has_path_or_pixels) || find_bare_names(text)) || columns_.size() == 1) {
    const bool keeps_columns = !(options.given.labels_key + options.remembered.labels_key).empty();
    const io::Bytes list = is_json ? text : io::Bytes::own(io::list_as_csv(text.view, exists, keeps_columns));
    if (!find_start(list, is_header, has_path_or_pixels)) find_bare_names(list);
  }
  Cells first;
  if (io::CsvReader rows = rows_; next(rows, first) && !has_path_or_pixels(first)) find_columns_of_names(exists);
}

// The first row, under any delimiter, that passes either test. Of two delimiters, the one that gives more cells wins.
bool Table::find_start(const io::Bytes& text, const RowTest& is_header, const RowTest& is_data) {
  std::optional<std::pair<int64_t, int64_t>> best;
  for (const char delimiter : {',', ';', '\t'}) {
    io::CsvReader rows(text.view, delimiter);
    Cells cells, above;
    for (int count = 0; count <= kMostTitleRows; ++count, above = cells) {
      const io::CsvReader before = rows;
      if (!rows.next(cells)) break;
      if (cells.size() > io::CsvReader::kMostCells)
        throw Error("{} has more columns than the limit of {}", name_, io::CsvReader::kMostCells);
      const bool names_columns = is_header(cells);
      if (!names_columns && !is_data(cells)) continue;
      if (const std::pair rank{rows.line(), -std::ssize(cells)}; !best || rank < *best) {
        best = rank;
        text_ = text;
        rows_ = names_columns ? rows : before;
        // R and some lists give the column of paths no name.
        if (above.size() + 1 == cells.size() && above.size() > 1 && io::names_a_sample(value_in(cells[0])))
          above.insert(above.begin(), "path");
        header_ = names_columns ? cells : cells.size() > 1 && above.size() >= cells.size() ? above : Cells();
        if (counts_from_zero(header_)) header_.clear();
        columns_.clear();
        for (size_t at = 0; at < std::max(cells.size(), header_.size()); ++at)
          columns_.push_back(has_header() ? value_in(header_[at]) : std::to_string(at + 1));
      }
      break;
    }
  }
  return best.has_value();
}

void Table::find_columns_of_names(const io::NamesImage& exists) {
  constexpr size_t kSampledRows = 50;
  std::vector<std::set<std::string>> names(columns_.size());
  size_t count = 0;
  Cells cells;
  for (io::CsvReader rows = rows_; count < kSampledRows && next(rows, cells); ++count) {
    for (size_t at = 0; at < names.size(); ++at) {
      if (exists(value_in(cells[at]))) names[at].insert(value_in(cells[at]));
    }
  }
  for (size_t at = 0; at < names.size(); ++at) {
    if (5 * names[at].size() >= 4 * count) columns_of_names_.push_back(at);
  }
}

size_t Table::column(const std::string& name) const {
  const auto count = std::ranges::count(columns_, name);
  if (count != 1) throw Error("{} has {} called {:?}", name_, count == 0 ? "no column" : "two columns", name);
  return std::ranges::find(columns_, name) - columns_.begin();
}

std::optional<size_t> Table::find_column(const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    const auto count = std::ranges::count(columns_, name, squeezed);
    if (count > 1) throw Error("{} has two columns called {:?}", name_, name);
    if (count == 1) return std::ranges::find(columns_, name, squeezed) - columns_.begin();
  }
  return std::nullopt;
}

bool Table::next(io::CsvReader& rows, Cells& cells) const {
  // Files that were joined repeat their header.
  while (rows.next(cells)) {
    if (cells == header_) continue;
    cells.resize(std::max(cells.size(), columns_.size()));
    return true;
  }
  return false;
}

std::string Table::place(const io::CsvReader& rows) const {
  const std::string extension = io::extension_of(name_);
  return fmt::format("{}, {} {}", name_, extension == ".json" ? "record" : "line",
                     rows.line() - (extension.starts_with(".json") ? 1 : 0));
}

io::Array Table::pixels(io::CsvReader rows, const std::vector<size_t>& columns) const {
  Cells cells;
  next(rows, cells);
  std::vector<double> values;
  bool all_whole = true;
  const bool in_one_cell = columns.size() == 1;
  const Cells given = in_one_cell ? values_in(cells[columns[0]]) : Cells();
  for (size_t at = 0; at < (in_one_cell ? given.size() : columns.size()); ++at) {
    const size_t column = columns[in_one_cell ? 0 : at];
    const std::string_view text = in_one_cell ? given[at] : cells[column];
    const std::optional<double> value = number_in(text);
    // NaN to the row's end fills a shorter signal out.
    const bool fills =
        value && std::isnan(*value) && !in_one_cell && std::isnan(number_in(cells[columns.back()]).value_or(0));
    if (!value || (!std::isfinite(*value) && !fills))
      throw Error("{}, has {:?} in column {}, where a pixel's value belongs", place(rows), text.substr(0, 40),
                  column + 1);
    values.push_back(*value);
    all_whole &= *value == std::floor(*value) && std::abs(*value) < 1e9;
  }
  const auto as_array = [&](char kind, const auto& typed) {
    return io::dense_array({kind, sizeof(typed[0])}, {1, std::ssize(typed)},
                           io::Bytes::own(std::string(bytes_of(typed.data(), typed.size()))), name_);
  };
  return all_whole ? as_array('i', std::vector<int32_t>(values.begin(), values.end())) : as_array('f', values);
}

io::Bytes Table::with_paths_for_numbers(const io::Bytes& other) const {
  std::unordered_map<std::string, std::string> paths;
  Cells cells;
  for (io::CsvReader rows = rows_; next(rows, cells);) paths.emplace(value_in(cells[0]), value_in(cells[1]));
  std::string text;
  for (const auto piece : other.view | std::views::split('\n')) {
    const std::string line(piece.begin(), piece.end());
    const size_t end = std::min(line.find_first_not_of("0123456789"), line.size());
    const auto found = paths.find(line.substr(0, end));
    text += (found == paths.end() ? line : found->second + line.substr(end)) + '\n';
  }
  return io::Bytes::own(text);
}

}  // namespace flashcaps::data
