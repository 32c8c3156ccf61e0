#include "data/layouts/lists.h"

#include <fmt/ranges.h>

#include <ranges>

#include "base/errors.h"
#include "base/json.h"
#include "io/listing.h"

namespace flashcaps::data {
namespace {

using Words = std::vector<std::string_view>;

constexpr size_t kMostKeys = 1000;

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
void join(Words& words, size_t first, size_t last) {
  words[first] = {words[first].begin(), words[last].end()};
  words.erase(words.begin() + static_cast<int64_t>(first) + 1, words.begin() + static_cast<int64_t>(last) + 1);
}

std::string cell_of(std::string_view text) {
  if (text.empty()) return "";
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

}  // namespace

std::string list_as_csv(std::string_view text) {
  std::vector<Words> rows;
  for (const std::string_view line : lines_of(text)) {
    Words& words = rows.emplace_back(line.starts_with('#') ? Words() : words_of(line));
    const size_t path_end = std::ranges::find_if(words, io::has_image_extension) - words.begin();
    if (path_end == words.size()) continue;
    join(words, path_end > 0 && path_end + 1 == words.size() ? 1 : 0, path_end);
  }
  // Rows of unequal length have one label with spaces in it, and not several columns.
  std::vector<size_t> widths;
  for (const Words& words : rows) {
    if (words.size() > 1 && io::has_image_extension(words.front())) widths.push_back(words.size());
  }
  const bool is_ragged = !widths.empty() && std::ranges::min(widths) != std::ranges::max(widths);
  std::string csv;
  for (Words& words : rows) {
    if (is_ragged && words.size() > 2) join(words, 1, words.size() - 1);
    csv += fmt::format("{}\n", fmt::join(words | std::views::transform(cell_of), ","));
  }
  return csv;
}

std::string json_lines_as_csv(std::string_view text, const std::string& name) {
  std::vector<std::string> keys;
  std::string rows;
  for (int64_t number = 1; const std::string_view line : lines_of(text)) {
    const auto fault = [&, at = number++](const char* what) { return Error("{}, line {}, {}", name, at, what); };
    std::vector<std::string> cells;
    if (line.find_first_not_of(" \t") != std::string_view::npos) {
      const Json row = Json::parse(
          line,
          [&](int depth, auto /*event*/, const Json& /*value*/) {
            if (depth > 16) throw fault("is nested too deeply");
            return true;
          },
          false);
      if (!row.is_object()) throw fault("is not a JSON object");
      for (const auto& [key, value] : row.items()) {
        const size_t column = std::ranges::find(keys, key) - keys.begin();
        if (column == kMostKeys) throw fault("passes the limit of 1,000 keys");
        if (column == keys.size()) keys.push_back(key);
        cells.resize(std::max(cells.size(), column + 1));
        const Json& single = value.is_array() && value.size() == 1 ? value.front() : value;
        std::string cell = single.is_string() ? single.get<std::string>() : single.is_null() ? "" : to_text(single);
        std::ranges::replace(cell, '\n', ' ');
        cells[column] = cell_of(cell);
      }
    }
    rows += fmt::format("{}\n", fmt::join(cells, ","));
  }
  return fmt::format("{}\n{}", fmt::join(keys | std::views::transform(cell_of), ","), rows);
}

}  // namespace flashcaps::data
