#include "io/table_text.h"

#include <fmt/ranges.h>

#include <ranges>
#include <set>

#include "base/errors.h"
#include "base/json.h"
#include "base/text.h"
#include "io/listing.h"

namespace flashcaps::io {
namespace {

using Words = std::vector<std::string_view>;

Words lines_of(std::string_view text) {
  Words lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  return lines;
}

Words words_of(std::string_view line) {
  Words words;
  for (size_t start = 0, end = 0; (start = line.find_first_not_of(" \t", end)) != std::string_view::npos;) {
    end = std::min(line.find_first_of(" \t", start), line.size());
    words.push_back(line.substr(start, end - start));
  }
  return words;
}

// Joins words[first] to words[last], with the spaces between them.
void join_words(Words& words, size_t first, size_t last) {
  words[first] = {words[first].begin(), words[last].end()};
  words.erase(words.begin() + static_cast<int64_t>(first) + 1, words.begin() + static_cast<int64_t>(last) + 1);
}

// Makes one word of the row's path, and returns its position; nothing if the row names no image.
std::optional<size_t> join_path(Words& words, const NamesImage& exists) {
  const size_t end = std::ranges::find_if(words, has_image_extension) - words.begin();
  if (end == words.size()) return words.empty() || !exists(std::string(words[0])) ? std::nullopt : std::optional(0);
  if (end == 0) return 0;
  const auto starts_a_path = [&](std::string_view word) {
    return word.starts_with('/') || word.starts_with("./") || exists({word.begin(), words[end].end()});
  };
  size_t start =
      std::find_if(words.begin(), words.begin() + static_cast<int64_t>(end) + 1, starts_a_path) - words.begin();
  if (start > end) start = end + 1 == words.size() ? 1 : 0;
  join_words(words, start, end);
  return start;
}

// Whether the words beside the paths are one label. They are if their number varies, if they only ever occur together,
// or if they are plain words that are too bound to each other for separate columns.
bool have_labels_with_spaces(const std::vector<Words>& rows, bool keeps_columns) {
  if (std::ranges::any_of(rows, [&](const Words& words) { return words.size() != rows[0].size(); })) return true;
  if (keeps_columns || rows.empty() || std::isalpha(static_cast<uint8_t>(rows[0][0][0])) == 0) return false;
  const std::set<Words> labels(rows.begin(), rows.end());
  double combinations = 1;
  bool occur_together = true;
  for (size_t at = 0; at < rows[0].size(); ++at) {
    std::set<std::string_view> values;
    for (const Words& words : labels) values.insert(words[at]);
    if (values.contains("test") || values.contains("val")) return false;
    combinations *= static_cast<double>(values.size());
    occur_together &= values.size() == labels.size();
  }
  const auto are_plain = [](const Words& words) {
    const std::string_view text(words.front().begin(), words.back().end());
    return !has_digit(text) && text.find("  ") == std::string::npos && text.find('\t') == std::string::npos;
  };
  return occur_together ||
         (std::ranges::all_of(labels, are_plain) && static_cast<double>(labels.size()) < combinations);
}

std::string quoted_cell(std::string_view text) {
  if (text.empty()) return "";
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

// The ordered kind of object takes quadratic time for many keys.
using Record = nlohmann::json;

// Discarded if it is not JSON. `place` is for messages.
Record parse_shallow(std::string_view text, const std::string& place) {
  constexpr int kDeepest = 16;
  int depth = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    is_quoted ^= text[at] == '"';
    at += is_quoted && text[at] == '\\' ? 1 : 0;
    if (is_quoted) continue;
    depth += text[at] == '[' || text[at] == '{' ? 1 : text[at] == ']' || text[at] == '}' ? -1 : 0;
    if (depth > kDeepest) throw Error("{} is nested too deeply", place);
  }
  return Record::parse(text, nullptr, false);
}

std::string text_of(const Record& value) {
  const Record& single = value.is_array() && value.size() == 1 ? value.front() : value;
  std::string text = single.is_string() ? single.get<std::string>() : single.is_null() ? "" : single.dump();
  std::ranges::replace(text, '\n', ' ');
  return text;
}

// Gathers records, whose keys may differ, as rows under one header.
class RecordRows {
 public:
  // `record` is an object or an array. `place` is for messages.
  void add(const Record& record, const std::string& place) {
    constexpr size_t kMostKeys = 1000;
    std::vector<std::string> cells;
    for (const auto& [key, value] : record.items()) {
      const size_t column = std::ranges::find(keys_, key) - keys_.begin();
      if (column == kMostKeys) throw Error("{} passes the limit of 1,000 keys", place);
      if (column == keys_.size()) keys_.push_back(key);
      cells.resize(std::max(cells.size(), column + 1));
      cells[column] = quoted_cell(text_of(value));
    }
    rows_ += fmt::format("{}\n", fmt::join(cells, ","));
  }

  std::string csv() const {
    return fmt::format("{}\n{}", fmt::join(keys_ | std::views::transform(quoted_cell), ","), rows_);
  }

 private:
  std::vector<std::string> keys_;
  std::string rows_;
};

bool holds_a_path(const Record& record) {
  return record.is_structured() &&
         std::ranges::any_of(record, [](const Record& value) { return has_image_extension(text_of(value)); });
}

bool lists_paths(const Record& list) {
  if (list.is_array()) return std::ranges::any_of(list, holds_a_path);
  return list.is_object() && !list.empty() && has_image_extension(list.begin().key());
}

}  // namespace

std::string list_as_csv(std::string_view text, const NamesImage& exists, bool keeps_columns) {
  std::vector<Words> rows;
  std::vector<std::pair<size_t, size_t>> spans;  // Of the words after each row's path, or else of those before it.
  std::vector<Words> labels;
  for (const std::string_view line : lines_of(text)) {
    Words& words = rows.emplace_back(line.starts_with('#') ? Words() : words_of(line));
    const std::optional<size_t> path = join_path(words, exists);
    const auto& [first, end] = spans.emplace_back(!path                      ? std::pair<size_t, size_t>()
                                                  : *path + 1 < words.size() ? std::pair(*path + 1, words.size())
                                                                             : std::pair(size_t{0}, *path));
    if (first < end) labels.emplace_back(&words[first], &words[end - 1] + 1);
  }
  const bool joins_labels = have_labels_with_spaces(labels, keeps_columns);
  std::string csv;
  for (size_t at = 0; Words& words : rows) {
    if (const auto [first, end] = spans[at++]; joins_labels && first < end) join_words(words, first, end - 1);
    csv += fmt::format("{}\n", fmt::join(words | std::views::transform(quoted_cell), ","));
  }
  return csv;
}

std::string json_lines_as_csv(std::string_view text, const std::string& name) {
  RecordRows rows;
  for (int64_t number = 0; const std::string_view line : lines_of(text)) {
    const std::string place = fmt::format("{}, line {},", name, ++number);
    const Record record = words_of(line).empty() ? Record::object() : parse_shallow(line, place);
    if (!record.is_object()) throw Error("{} is not a JSON object", place);
    rows.add(record, place);
  }
  return rows.csv();
}

std::string json_as_csv(std::string_view text, const std::string& name) {
  const Record whole = parse_shallow(text, name);
  if (whole.is_discarded() && !text.empty() && Record::accept(lines_of(text).front()))
    return json_lines_as_csv(text, name);
  if (whole.is_discarded()) throw Error("{} is not valid JSON", name);
  RecordRows rows;
  const auto add_list = [&](const Record& list, const std::string& list_name) {
    for (const auto& [key, value] : list.items()) {
      if (list.is_array() && !value.is_structured()) throw Error("{} lists {}, which is no record", name, value.dump());
      Record record = list.is_array() || value.is_object() ? value : Record{{"label", value}};
      if (list.is_object()) record["path"] = key;
      if (!list_name.empty() && record.is_object()) record.emplace("list", list_name);
      rows.add(record, name);
    }
  };
  if (whole.is_array() || lists_paths(whole)) {
    add_list(whole, "");
  } else {
    // Several lists are the splits, or say something else that the column "list" then holds.
    for (const auto& [key, list] : whole.items()) {
      if (lists_paths(list)) add_list(list, key);
    }
  }
  return rows.csv();
}

std::string without_json_wrapping(const std::string& cell) {
  const auto refuse = [&] {
    return Error("has the label {}, which is an object of several values; keep only the labels", cell.substr(0, 200));
  };
  const auto unwrapped = [&](const Record& value) {
    if (value.is_object() && (value.size() != 1 || value.front().is_object())) throw refuse();
    return value.is_object() ? value.front() : value;
  };
  // Python prints a dictionary with other quotes.
  if (const size_t colon = cell.find("': ");
      colon != std::string::npos && (cell.starts_with("{'") || cell.starts_with("[{'"))) {
    if (!cell.starts_with('{') || cell.rfind("': ") != colon) throw refuse();
    const std::string value = cell.substr(colon + 3, cell.size() - colon - 4);
    return value.starts_with('[') ? value : '[' + value + ']';
  }
  const Record whole =
      cell.starts_with("{\"") || cell.starts_with("[{\"") ? parse_shallow(cell, "has a label that") : Record();
  if (!whole.is_structured()) return cell;
  Record labels = unwrapped(whole);
  if (labels.is_array()) std::ranges::transform(labels, labels.begin(), unwrapped);
  return text_of(labels);
}

}  // namespace flashcaps::io
