#include "io/csv.h"

#include "base/text.h"

namespace flashcaps::io {

std::string_view CsvReader::take_cell() {
  const auto is_space = [&](char letter) { return letter == ' ' || (letter == '\t' && delimiter_ != '\t'); };
  while (!rest_.empty() && is_space(rest_.front())) rest_.remove_prefix(1);
  // A quote has a meaning only in a cell that starts with one, where a doubled one closes and opens again.
  const bool has_quotes = rest_.starts_with('"');
  bool quoted = false;
  size_t end = 0;
  for (; end < rest_.size(); ++end) {
    const char letter = rest_[end];
    if (!quoted && (letter == delimiter_ || letter == '\n' || letter == '\r')) break;
    if (has_quotes && letter == '"') quoted = !quoted;
    if (letter == '\n') ++next_line_;
  }
  quote_left_open_ |= quoted;
  std::string_view cell = rest_.substr(0, end);
  rest_.remove_prefix(end);
  while (!cell.empty() && is_space(cell.back())) cell.remove_suffix(1);
  return cell == "\"\"" ? "" : cell;
}

bool CsvReader::next(std::vector<std::string_view>& cells) {
  for (cells.clear(); cells.empty() && !rest_.empty(); ++next_line_) {
    row_line_ = next_line_;
    cells.push_back(take_cell());
    while (rest_.starts_with(delimiter_)) {
      rest_.remove_prefix(1);
      cells.push_back(take_cell());
      if (cells.size() > kMostCells) return true;
    }
    if (!rest_.empty()) rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
  }
  return !cells.empty();
}

std::string csv_value(std::string_view cell) {
  if (cell.size() < 2 || !cell.starts_with('"') || !cell.ends_with('"')) return std::string(cell);
  std::string value;
  for (size_t at = 1; at + 1 < cell.size(); at += cell.substr(at).starts_with("\"\"") ? 2 : 1) value += cell[at];
  return trimmed(value);
}

std::string csv_text(const std::string& text) {
  const bool looks_like_formula = text.find_first_of("=+-@\t\r") == 0;
  std::string cell = looks_like_formula ? "'" : "";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell.find_first_of(",;\"\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

}  // namespace flashcaps::io
