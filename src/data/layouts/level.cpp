#include "data/layouts/level.h"

#include <ranges>
#include <regex>

#include "base/text.h"
#include "data/id_names.h"

namespace flashcaps::data {
namespace {

bool matches(std::string_view name, const std::regex& pattern) {
  return std::regex_match(lower_case(std::string(name)), pattern);
}

bool is_stray_name(std::string_view name) {
  static const std::regex pattern(
      "_?(?:(?:example|sample|figure|fig|doc|asset|screenshot|plot|result|output|preview|thumbnail|thumb|demo|logo|"
      "notebook|report|run|log|visuali[sz]ation|readme)s?(?:[ "
      "_-]?(?:images|imgs))?|documentation|media|static|tmp|temp)");
  return matches(name, pattern);
}

bool is_storage(std::string_view name) {
  static const std::regex pattern(
      R"((?:.*[ _.-])?(?:fold|part|batch|shard|chunk|split|subset|images?|imgs?)[ _.-]?(?:\d+|[a-e]))");
  return matches(name, pattern);
}

bool is_digits(std::string_view name) { return name.find_first_not_of("0123456789") == std::string_view::npos; }

int64_t median_size(const Level& level, bool with_stray_names) {
  std::vector<int64_t> sizes;
  for (const auto& [name, folder] : level) {
    if (with_stray_names || !is_stray_name(name)) sizes.push_back(folder.images);
  }
  std::ranges::sort(sizes);
  return sizes.empty() ? 0 : sizes[sizes.size() / 2];
}

// Whether these subfolders of every class are its patients, days or sessions, by their names.
bool look_like_subjects(const std::set<std::string_view>& inner, const Level& outer) {
  static const std::regex dated(R"(.*(?:19|20)\d\d(?:\D.*|\d{4})?|(?:day|week|visit|run|take|trial)[ _.-]?\d+)");
  static const std::regex numbered_class(R"((?:c|class|label|grade|stage|level|type|digit)[ _.-]?\d+)");
  const auto all = [](const auto& names, const auto& test) { return std::ranges::all_of(names, test); };
  if (all(inner, [](auto name) { return is_storage(name) || is_numbered_subject(name) || matches(name, dated); }))
    return true;
  // Objects numbered within each class, unless these are the ten digits.
  if (all(inner, is_digits))
    return inner.size() >= 10 && inner.size() > outer.size() && !(inner.size() == 10 && inner.contains("0"));
  const auto is_code = [](std::string_view name) {
    return has_digit(name) && !is_digits(name) && !matches(name, numbered_class);
  };
  return all(inner, is_code) && !all(std::views::keys(outer), is_code);
}

}  // namespace

bool is_generic(std::string_view name) {
  static const std::regex pattern(
      "(?:.*[ _.-])?(?:data|data[ _-]?sets?)|images?|imgs?|pictures|photos|src|raw|input|all|files");
  return matches(name, pattern);
}

std::set<std::string_view> strays(const Level& level) {
  const int64_t usual = median_size(level, false);
  std::set<std::string_view> found;
  for (const auto& [name, folder] : level) {
    if (2 * folder.images < usual && is_stray_name(name)) found.insert(name);
  }
  return found;
}

std::vector<std::string_view> unlikely_classes(const Level& level) {
  const int64_t usual = median_size(level, true);
  std::vector<std::string_view> found;
  for (const auto& [name, folder] : level) {
    const bool is_tiny = 10 * folder.images <= usual || (folder.images <= 5 && 2 * folder.images <= usual);
    if (is_tiny || is_stray_name(name) || (is_generic(name) && level.size() > 1)) found.push_back(name);
  }
  return found;
}

std::string_view largest(const Level& level) {
  return std::ranges::max_element(level, {}, [](const auto& of) { return of.second.images; })->first;
}

Answer is_wrapping(const Level& level) {
  const std::string_view name = largest(level);
  const Folder& folder = level.at(name);
  if (folder.subfolders.empty()) return Answer::kNo;
  if (level.size() == 1) return Answer::kYes;
  int64_t beside = -folder.images;
  size_t nested = 0;
  for (const auto& [other, of_other] : level) {
    beside += of_other.images;
    nested += of_other.subfolders.empty() ? 0 : 1;
  }
  const bool is_nearly_all = 5 * beside <= folder.images;
  const bool has_splits = nested == 1 && std::ranges::count_if(folder.subfolders, [](auto inner) {
                                           return role_of_word(inner).has_value();
                                         }) > 1;
  if (is_generic(name) || has_splits) return is_nearly_all ? Answer::kYes : Answer::kMaybe;
  // Or it is a large class, with subfolders, beside rare ones.
  return is_nearly_all && nested == 1 && folder.subfolders.size() > 1 && !look_like_subjects(folder.subfolders, level)
             ? Answer::kMaybe
             : Answer::kNo;
}

std::map<std::string_view, Role> splits_among(const Level& level) {
  std::map<std::string_view, Role> splits;
  bool any_nested = false;
  for (const auto& [name, folder] : level) {
    const std::optional<Role> role = role_in_name(name);
    if (role) splits[name] = *role;
    any_nested |= role && !folder.subfolders.empty();
  }
  // A lone "test_photos" is more likely a wrapping than a split.
  const bool are_splits = splits.size() == 1 ? level.size() == 1 && role_of_word(splits.begin()->first)
                                             : any_nested || splits.size() == level.size();
  if (!are_splits) return {};
  // Beside "test", "eval" is for validation.
  if (std::ranges::count(std::views::values(splits), Role::kTest) == 2 &&
      std::ranges::count(std::views::values(splits), Role::kVal) == 0) {
    for (auto& [name, role] : splits) role = squeezed(name).starts_with("eval") ? Role::kVal : role;
  }
  return splits;
}

bool are_storage(const Level& level) { return std::ranges::all_of(std::views::keys(level), is_storage); }

Answer are_parts(const Level& level) {
  std::set<std::string_view> inner;
  size_t pairs = 0;
  for (const auto& [name, folder] : level) {
    if (folder.subfolders.empty()) return Answer::kNo;
    inner.insert(folder.subfolders.begin(), folder.subfolders.end());
    pairs += folder.subfolders.size();
  }
  if (are_storage(level)) return Answer::kYes;
  if (level.size() < 2 || inner.size() < 2 || pairs == inner.size() || look_like_subjects(inner, level))
    return Answer::kNo;
  if (std::ranges::all_of(std::views::keys(level), is_numbered_subject)) return Answer::kYes;
  if (std::ranges::all_of(inner, [](auto name) { return role_of_word(name) || is_generic(name); })) return Answer::kNo;
  // cat/indoor and dog/indoor look just like alice/happy and bob/happy.
  return 4 * pairs >= 3 * level.size() * inner.size() || level.size() >= 5 * inner.size() ? Answer::kMaybe
                                                                                          : Answer::kNo;
}

}  // namespace flashcaps::data
