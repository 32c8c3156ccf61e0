#include "data/label_lists.h"

#include <fmt/ranges.h>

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

// Round and curly brackets also occur in names, so there the parts must be quoted.
bool is_bracketed(const std::string& cell) {
  if (cell.size() < 2) return false;
  const std::string ends{cell.front(), cell.back()};
  return ends == "[]" || ((ends == "()" || ends == "{}") && (cell.size() == 2 || cell[1] == '\'' || cell[1] == '"'));
}

// As Python, NumPy and JSON write them: ['a', 'b'], [1 2] and ["a"].
Parts bracketed_parts(const std::string& cell) {
  const std::string_view inside = std::string_view(cell).substr(1, cell.size() - 2);
  if (const Json list = Json::parse(inside.find('[') == std::string::npos ? cell : "", nullptr, false);
      list.is_array()) {
    Parts parts;
    for (const Json& part : list) parts.push_back(part.is_string() ? part.get<std::string>() : part.dump());
    return parts;
  }
  const std::string start_of_first = trimmed(std::string(inside));
  if (!start_of_first.starts_with('\'') && !start_of_first.starts_with('"') && !start_of_first.starts_with("np.str_("))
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

// Whether all cells are rows of zeros and ones, [0, 1, 1], of one length.
bool are_multi_hot(const std::vector<std::string>& labels) {
  std::set<size_t> lengths;
  for (const std::string& label : labels) {
    if (!label.starts_with('[') || !label.ends_with(']')) return false;
    const Parts parts = bracketed_parts(label);
    const auto is_flag = [](const std::string& part) {
      return std::set<std::string>{"0", "1", "0.", "1.", "0.0", "1.0"}.contains(part);
    };
    if (!std::ranges::all_of(parts, is_flag)) return false;
    lengths.insert(parts.size());
  }
  return lengths.size() == 1 && *lengths.begin() > 1;
}

Parts marked_positions(const Parts& flags) {
  Parts positions;
  for (size_t at = 0; at < flags.size(); ++at) {
    if (flags[at].starts_with('1')) positions.push_back(std::to_string(at));
  }
  return positions;
}

// A few images with several labels, among many with one, are more likely slips or readers who disagree. If all have
// the same ones, a further column probably says which hold.
void require_plausible_lists(const Catalog& catalog, const Parts& lists) {
  constexpr size_t kMostImagesToAList = 25;
  std::vector<int32_t> odd;
  for (const Catalog::Entry& entry : catalog.entries) {
    if (entry.label >= 0 && !catalog.labels.all()[entry.label].empty() && parts_of(lists[entry.label]).size() != 1)
      odd.push_back(entry.label);
  }
  if (odd.empty()) return;
  const Parts first = parts_of(lists[odd.front()]);
  const std::string& place = catalog.images_with_lists.first;
  if (odd.size() == 1 || kMostImagesToAList * odd.size() < catalog.entries.size()) {
    throw Error(
        "{}, and only {} of {} images have other than one label; if images may have several labels or none, pass "
        "--set 'label_separator=|' or your own separator, and if not, mend them or pass --set label_separator=none",
        place.empty() ? fmt::format("an image has the labels {}", first) : place, odd.size(), catalog.entries.size());
  }
  if (odd.size() == catalog.entries.size() &&
      std::ranges::all_of(odd, [&](int32_t label) { return lists[label] == lists[odd.front()]; }))
    throw Error("every image has the same labels, {}; keep only those that it really has", first);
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

void find_label_lists(Catalog& catalog, const ReadOptions& options, bool are_column_names) {
  const std::string& given = options.given.label_separator;
  const std::string& remembered = options.remembered.label_separator;
  const std::string& asked = given.empty() ? remembered : given;
  const bool splits = asked != kNoSeparator;
  const bool parses = splits && !are_column_names;
  const bool is_multi_hot = parses && are_multi_hot(catalog.labels.all());
  std::set<std::string> cells;
  bool has_brackets = false;
  for (const std::string& label : catalog.labels.all()) {
    for (const std::string& cell : parts_of(label)) {
      has_brackets |= parses && is_bracketed(cell);
      if (!cell.empty() && !is_bracketed(cell)) cells.insert(cell);
    }
  }
  std::optional<char> separator = parses && asked.size() == 1 ? std::optional(asked[0]) : std::nullopt;
  // A model's own separator may be no more than the usual one.
  if (parses && given.empty() && (!separator || separator == '|')) separator = find_separator(cells, catalog.warnings);
  Parts lists;
  bool has_lists = separator.has_value() || asked.size() == 1;
  for (const std::string& label : catalog.labels.all()) {
    Parts all;
    for (const std::string& cell : parts_of(label)) {
      const bool is_list = parses && is_bracketed(cell);
      Parts parts = is_list ? bracketed_parts(cell) : separator ? split_at(cell, *separator) : Parts{cell};
      if (is_multi_hot) parts = marked_positions(parts);
      has_lists |= parts.size() != 1;
      all.insert(all.end(), parts.begin(), parts.end());
    }
    lists.push_back(joined(all));
  }
  const auto& [first_place, count] = catalog.images_with_lists;
  if (count > 0 && !splits)
    throw Error("{}; if images may have several labels or none, pass --set 'label_separator=|'", first_place);
  if (asked.empty() && (has_lists || count > 0)) require_plausible_lists(catalog, lists);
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
