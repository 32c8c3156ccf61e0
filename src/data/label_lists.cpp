#include "data/label_lists.h"

#include <fmt/ranges.h>

#include <ranges>
#include <set>

#include "base/text.h"
#include "data/bracketed_lists.h"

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

// Whether all cells are rows of zeros and ones, [0, 1, 1], of one length.
bool are_multi_hot(const std::vector<std::string>& labels, const BracketedLists& brackets) {
  std::set<size_t> lengths;
  for (const std::string& label : labels) {
    if (!brackets.is_list(label)) return false;
    const Parts parts = brackets.parts(label);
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
void require_plausible_lists(const Catalog& catalog, const Parts& lists, char separator) {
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
        "{}, and only {} of {} images have other than one label; if images may have several labels or none, pass {}, "
        "and if not, mend them{}",
        place.empty() ? fmt::format("an image has the labels {}", first) : place, odd.size(), catalog.entries.size(),
        separator_setting(separator), place.empty() ? " or pass --set label_separator=none" : "");
  }
  if (odd.size() == catalog.entries.size() &&
      std::ranges::all_of(odd, [&](int32_t label) { return lists[label] == lists[odd.front()]; }))
    throw Error("every image has the same labels, {}; keep only those that it really has", first);
}

// These separate wherever each part is also a label alone. The doubtful ones are too common in names for that.
constexpr std::string_view kUsualSeparators = ",;\n";
constexpr std::string_view kDoubtfulSeparators = " /+#&:@~^*=\\\t";

// A bar always separates.
std::optional<char> find_separator(const std::set<std::string>& cells, std::vector<std::string>& warnings) {
  if (std::ranges::any_of(
          cells, [](const std::string& cell) { return cell.size() > 1 && cell.find('|') != std::string::npos; }))
    return '|';
  for (const char separator : fmt::format("{}{}", kUsualSeparators, kDoubtfulSeparators)) {
    const bool is_doubtful = kDoubtfulSeparators.find(separator) != std::string::npos;
    const std::string* whole = nullptr;  // Of the cells with that character, one whose parts are not all labels.
    const std::string* list = nullptr;
    std::map<std::string, int> uses;
    for (const std::string& cell : cells) {
      if (cell.find(separator) == std::string::npos) continue;
      const bool of_numbers = separator == ' ' && cell.find_first_not_of("0123456789 ") == std::string::npos;
      (of_numbers || is_list_of(cells, cell, separator) ? list : whole) = &cell;
      for (const std::string& part : split_at(cell, separator)) ++uses[part];
    }
    if (list != nullptr && (whole != nullptr || is_doubtful)) {
      throw Error(
          "the label {:?} looks like several labels in one; if it is, pass {}, and if not, --set label_separator=none",
          is_doubtful ? *list : *whole, separator_setting(separator));
    }
    if (list != nullptr) return separator;
    if (!is_doubtful && whole != nullptr &&
        std::ranges::all_of(std::views::values(uses), [](int count) { return count > 1; }))
      warnings.push_back(
          fmt::format("{:?} counts as one class; for several labels, pass {}", *whole, separator_setting(separator)));
  }
  return std::nullopt;
}

// Otherwise "a,b" would be a class beside the a and b of "a|b".
void require_one_separator(const std::set<std::string>& cells, char separator) {
  std::set<std::string> names;
  for (const std::string& cell : cells) std::ranges::move(split_at(cell, separator), std::inserter(names, names.end()));
  for (const std::string& name : names) {
    for (const char other : kUsualSeparators) {
      if (!is_list_of(names, name, other)) continue;
      throw Error(
          "the labels {:?} are parted by {:?} and others by {:?}; use one separator, or if that is one name, pass {}",
          name, other, separator, separator_setting(separator));
    }
  }
}

// What the user gave, or else what the model was trained with. A model's own classes are never lists.
std::string asked_separator(const Catalog& catalog, const ReadOptions& options) {
  if (!options.given.label_separator.empty()) return options.given.label_separator;
  if (!options.remembered.label_separator.empty()) return options.remembered.label_separator;
  const std::set<std::string> classes(options.model_classes.begin(), options.model_classes.end());
  const auto is_class = [&](const std::string& label) { return classes.contains(label); };
  return !classes.empty() && std::ranges::all_of(catalog.labels.all(), is_class) ? kNoSeparator : "";
}

}  // namespace

std::string separator_setting(char separator) {
  return "--set label_separator=" + (separator == ' '    ? "space"
                                     : separator == '\n' ? "newline"
                                                         : shell_word({separator}));
}

bool is_list_of(const std::set<std::string>& names, const std::string& cell, char separator) {
  const Parts parts = split_at(cell, separator);
  const bool may_end_a_list =
      kUsualSeparators.find(separator) != std::string::npos;  // "a," is a list, and "A+" is not.
  return cell.find(separator) != std::string::npos && (parts.size() > 1 || may_end_a_list) &&
         std::ranges::all_of(parts, [&](const std::string& part) { return names.contains(part); });
}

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
  const std::string asked = asked_separator(catalog, options);
  const bool splits = asked != kNoSeparator;
  const bool parses = splits && !are_column_names;
  Parts filled;
  for (const std::string& label : catalog.labels.all()) std::ranges::move(parts_of(label), std::back_inserter(filled));
  std::erase(filled, "");
  const BracketedLists brackets(filled, asked.size() == 1);
  const bool is_multi_hot = parses && are_multi_hot(catalog.labels.all(), brackets);
  const bool has_brackets =
      std::erase_if(filled, [&](const std::string& cell) { return parses && brackets.is_list(cell); }) > 0;
  const std::set<std::string> cells(filled.begin(), filled.end());
  std::optional<char> separator = parses && asked.size() == 1 ? std::optional(asked[0]) : std::nullopt;
  // A model's own separator may be no more than the usual one.
  if (parses && options.given.label_separator.empty() && (!separator || separator == '|'))
    separator = find_separator(cells, catalog.warnings);
  if (separator && asked.empty()) require_one_separator(cells, *separator);
  Parts lists;
  bool has_lists = separator.has_value() || asked.size() == 1;
  for (const std::string& label : catalog.labels.all()) {
    Parts all;
    for (const std::string& cell : parts_of(label)) {
      const bool is_list = parses && brackets.is_list(cell);
      Parts parts = is_list ? brackets.parts(cell) : separator ? split_at(cell, *separator) : Parts{cell};
      if (is_multi_hot) parts = marked_positions(parts);
      has_lists |= parts.size() != 1;
      all.insert(all.end(), parts.begin(), parts.end());
    }
    lists.push_back(joined(all));
  }
  const auto& [first_place, count] = catalog.images_with_lists;
  if (count > 0 && !splits)
    throw Error("{}; if images may have several labels or none, pass --set 'label_separator=|'", first_place);
  if (asked.empty() && (has_lists || count > 0)) require_plausible_lists(catalog, lists, separator.value_or('|'));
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
