#include "data/bracketed_lists.h"

#include <set>

#include "base/text.h"
#include "data/hints.h"
#include "data/labels.h"

namespace flashcaps::data {
namespace {

bool is_between(const std::string& cell, std::string_view openers, std::string_view closers) {
  return cell.size() >= 2 && openers.find(cell.front()) != std::string::npos &&
         closers.find(cell.back()) != std::string::npos;
}

bool has_comma(const std::string& cell) { return cell.find(',') != std::string::npos; }
bool is_quote(char letter) { return letter == '\'' || letter == '"'; }

// Bins of a measurement, [0, 50] and (50, 100], are names. Unlike pairs of labels, they never overlap.
bool are_ranges(const std::vector<std::string>& cells) {
  std::set<std::pair<double, double>> ranges;
  for (const std::string& cell : cells) {
    if (!is_between(cell, "[(", "])") || !has_comma(cell)) return false;
    const size_t comma = cell.find(',');
    const auto low = numeric_value(trimmed(cell.substr(1, comma - 1)));
    const auto high = numeric_value(trimmed(cell.substr(comma + 1, cell.size() - comma - 2)));
    if (!low || !high || *low >= *high) return false;
    ranges.emplace(*low, *high);
  }
  const auto overlap = [](const auto& one, const auto& next) { return one.second > next.first; };
  return ranges.size() > 1 && std::ranges::adjacent_find(ranges, overlap) == ranges.end();
}

// Removes the first part from `rest`, which starts with it.
std::string take_part(std::string_view& rest, std::string_view separators, const std::string& list) {
  // NumPy shows a scalar with its type: np.str_('a') or np.int64(1).
  const size_t call = rest.starts_with("np.") ? rest.find('(') : std::string::npos;
  if (call != std::string::npos) rest.remove_prefix(call + 1);
  std::string part;
  size_t end = 0;
  if (!rest.empty() && is_quote(rest.front())) {
    for (end = 1; end < rest.size() && rest[end] != rest.front(); ++end) {
      if (rest[end] == '\\' && end + 1 < rest.size() && (is_quote(rest[end + 1]) || rest[end + 1] == '\\')) ++end;
      part += rest[end];
    }
    if (end++ == rest.size()) throw Error("the labels {:?} open a quote that is never closed", list);
  } else {
    end = std::min(rest.find_first_of(call == std::string::npos ? separators : ")"), rest.size());
    part = trimmed(std::string(rest.substr(0, end)));
  }
  rest.remove_prefix(end);
  if (call != std::string::npos && rest.starts_with(')')) rest.remove_prefix(1);
  return part;
}

}  // namespace

BracketedLists::BracketedLists(const std::vector<std::string>& cells, bool expects_lists)
    : are_ranges_(!expects_lists && are_ranges(cells)) {
  const auto is_curly = [](const std::string& cell) { return is_between(cell, "{", "}"); };
  are_sql_arrays_ = std::ranges::all_of(cells, is_curly) && (expects_lists || std::ranges::any_of(cells, has_comma));
  has_commas_ = are_sql_arrays_ ||
                std::ranges::any_of(cells, [&](const std::string& cell) { return is_list(cell) && has_comma(cell); });
}

bool BracketedLists::is_list(const std::string& cell) const {
  if (are_ranges_) return false;
  if (are_sql_arrays_ ? is_between(cell, "{", "}") : is_between(cell, "[", "]")) return true;
  // Round and curly brackets also occur in names, so there the parts must be quoted.
  return (is_between(cell, "(", ")") || is_between(cell, "{", "}")) && (cell.size() == 2 || is_quote(cell[1]));
}

std::vector<std::string> BracketedLists::parts(const std::string& list) const {
  std::vector<std::string> parts;
  std::string_view rest = std::string_view(list).substr(1, list.size() - 2);
  const bool is_flat = rest.find_first_of("[{") == std::string::npos;
  if (const Json array = Json::parse(is_flat ? list : "", nullptr, false); array.is_array()) {
    for (const Json& part : array) parts.push_back(part.is_string() ? part.get<std::string>() : part.dump());
  } else {
    for (size_t start = 0; (start = rest.find_first_not_of(", \t\r\n")) != std::string::npos;) {
      rest.remove_prefix(start);
      parts.push_back(take_part(rest, has_commas_ ? "," : " \t\r\n", list));
    }
  }
  std::erase(parts, "");
  if (const auto missing = std::ranges::find_if(parts, is_missing); missing != parts.end())
    throw Error("the labels {:?} hold {:?}, which stands for a missing value; write [] for no label", list, *missing);
  return parts;
}

}  // namespace flashcaps::data
