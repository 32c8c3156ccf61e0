#include "data/label_lists.h"

#include <ranges>
#include <set>

#include "base/text.h"

namespace flashcaps::data {
namespace {

using Parts = std::vector<std::string>;

Parts split_at(std::string_view text, char separator) {
  Parts parts;
  for (const auto piece : text | std::views::split(separator)) {
    if (std::string part = trimmed({piece.begin(), piece.end()}); !part.empty()) parts.push_back(std::move(part));
  }
  return parts;
}

bool is_bracketed(const std::string& cell) { return cell.size() >= 2 && cell.starts_with('[') && cell.ends_with(']'); }

// As Python, NumPy and JSON write them: ['a', 'b'], [1 2] and ["a"].
Parts bracketed_parts(const std::string& cell) {
  const std::string_view inside = std::string_view(cell).substr(1, cell.size() - 2);
  if (const Json list = Json::parse(inside.find('[') == std::string::npos ? cell : "", nullptr, false);
      list.is_array()) {
    Parts parts;
    for (const Json& part : list) parts.push_back(part.is_string() ? part.get<std::string>() : part.dump());
    return parts;
  }
  const size_t first_quote = inside.find_first_not_of(' ');
  if (first_quote == std::string::npos || (inside[first_quote] != '\'' && inside[first_quote] != '"'))
    return split_at(inside, inside.find(',') != std::string::npos ? ',' : ' ');
  Parts parts;
  for (size_t start = 0; (start = inside.find_first_of("'\"", start)) != std::string::npos;) {
    const size_t end = inside.find(inside[start], start + 1);
    if (end == std::string::npos) throw Error("the labels {:?} open a quote that is never closed", cell);
    parts.emplace_back(inside.substr(start + 1, end - start - 1));
    start = end + 1;
  }
  return parts;
}

[[noreturn]] void throw_unclear(const std::string& cell, char separator) {
  throw Error(
      "the label {:?} looks like several labels in one; if it is, pass --set label_separator={}, and if not, "
      "--set label_separator=none",
      cell, separator == ' ' ? "space" : shell_word({separator}));
}

// A bar always separates. Other characters also occur in names, so there each part must be a label alone.
std::optional<char> find_separator(const std::set<std::string>& cells, std::vector<std::string>& warnings) {
  if (std::ranges::any_of(
          cells, [](const std::string& cell) { return cell.size() > 1 && cell.find('|') != std::string::npos; }))
    return '|';
  for (const char separator : {',', ';', ' '}) {
    const std::string* whole = nullptr;  // Of the cells with that character, one whose parts are not all labels.
    const std::string* list = nullptr;
    std::map<std::string, int> uses;
    for (const std::string& cell : cells) {
      if (cell.find(separator) == std::string::npos) continue;
      const Parts parts = split_at(cell, separator);
      const bool of_numbers = separator == ' ' && cell.find_first_not_of("0123456789 ") == std::string::npos;
      const bool are_labels = std::ranges::all_of(parts, [&](const std::string& part) { return cells.contains(part); });
      (of_numbers || are_labels ? list : whole) = &cell;
      for (const std::string& part : parts) ++uses[part];
    }
    if (list != nullptr && (whole != nullptr || separator == ' '))
      throw_unclear(separator == ' ' ? *list : *whole, separator);
    if (list != nullptr) return separator;
    if (separator != ' ' && whole != nullptr &&
        std::ranges::all_of(std::views::values(uses), [](int count) { return count > 1; }))
      warnings.push_back(fmt::format("{:?} counts as one class; for several labels, pass --set label_separator={}",
                                     *whole, shell_word({separator})));
  }
  return std::nullopt;
}

}  // namespace

std::string joined(const Parts& parts) {
  std::set<std::string> distinct;
  for (const std::string& part : parts) {
    for (const std::string& name : parts_of(part)) distinct.insert(comparable(name));
  }
  distinct.erase("");
  std::string text;
  for (const std::string& name : distinct) text += kJoint + name;
  return text.empty() ? std::string(1, kJoint) : text;
}

Parts parts_of(const std::string& label) { return is_joined(label) ? split_at(label, kJoint) : Parts{label}; }

void find_label_lists(Catalog& catalog, const ReadOptions& options) {
  const std::string& given = options.given.label_separator;
  const std::string& remembered = options.remembered.label_separator;
  const std::string& asked = given.empty() ? remembered : given;
  const bool splits = asked != kNoSeparator;
  std::set<std::string> cells;
  bool has_brackets = false;
  for (const std::string& label : catalog.labels.all()) {
    for (const std::string& cell : parts_of(label)) {
      has_brackets |= splits && is_bracketed(cell);
      if (!cell.empty() && !is_bracketed(cell)) cells.insert(cell);
    }
  }
  std::optional<char> separator = asked.size() == 1 ? std::optional(asked[0]) : std::nullopt;
  // A model's own separator may be no more than the usual one.
  if (splits && given.empty() && (!separator || separator == '|')) separator = find_separator(cells, catalog.warnings);
  Parts lists;
  bool has_lists = separator.has_value() || asked.size() == 1;
  for (const std::string& label : catalog.labels.all()) {
    Parts all;
    for (const std::string& cell : parts_of(label)) {
      const bool is_list = splits && is_bracketed(cell);
      const Parts parts = is_list ? bracketed_parts(cell) : separator ? split_at(cell, *separator) : Parts{cell};
      has_lists |= parts.size() != 1;
      all.insert(all.end(), parts.begin(), parts.end());
    }
    lists.push_back(joined(all));
  }
  // One such image among those of one label is more likely a slip.
  const auto& [first_place, count] = catalog.images_with_lists;
  if (!has_lists && (count == 1 || (count > 0 && !splits)))
    throw Error("{}; if images may have several labels or none, pass --set 'label_separator=|'", first_place);
  if (!has_lists && count == 0) {
    if (!catalog.first_without_label.empty()) throw Error("{}", catalog.first_without_label);
    // Lists that each hold one label.
    for (std::string& list : lists) list.erase(0, 1);
    if (has_brackets) catalog.rename_labels(lists);
    return;
  }
  catalog.label_separator = separator.value_or('|');
  catalog.rename_labels(lists);
}

}  // namespace flashcaps::data
