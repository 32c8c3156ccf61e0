#include "data/layouts/level.h"

#include <ranges>
#include <regex>

#include "base/text.h"
#include "data/id_names.h"

namespace flashcaps::data {
namespace {

bool is_digits(std::string_view name) { return name.find_first_not_of("0123456789") == std::string_view::npos; }

// Whether they are letters that file the classes, as in a/abbey and b/barn.
bool are_initials(const Level& level) {
  return std::ranges::all_of(level, [](const auto& of) {
    return of.first.size() == 1 && std::ranges::all_of(of.second.subfolders, [&](std::string_view inner) {
             return inner.size() > 1 && !has_digit(inner) && squeezed(inner).starts_with(squeezed(of.first));
           });
  });
}

bool has_split_folders(const Folder& folder) {
  return std::ranges::count_if(folder.subfolders, [](auto inner) { return role_of_word(inner).has_value(); }) > 1;
}

// Whether these subfolders of every class are its patients, days or sessions, by their names.
bool look_like_subjects(const std::set<std::string_view>& inner, const Level& outer) {
  static const std::regex dated(R"(.*(?:19|20)\d\d(?:\D.*|\d{4})?|(?:day|week|visit|run|take|trial)[ _.-]?\d+)");
  static const std::regex numbered_class(R"((?:c|class|label|grade|stage|level|type|digit)[ _.-]?\d+)");
  const auto all = [](const auto& names, const auto& test) { return std::ranges::all_of(names, test); };
  if (all(inner, [](auto name) { return is_storage(name) || is_numbered_subject(name) || name_matches(name, dated); }))
    return true;
  // Objects numbered within each class, unless these are the ten digits.
  if (all(inner, is_digits))
    return inner.size() >= 10 && inner.size() > outer.size() && !(inner.size() == 10 && inner.contains("0"));
  const auto is_code = [](std::string_view name) {
    return has_digit(name) && !is_digits(name) && !name_matches(name, numbered_class);
  };
  return all(inner, is_code) && !all(std::views::keys(outer), is_code);
}

}  // namespace

std::set<std::string_view> strays(const Level& level) {
  std::vector<int64_t> sizes;
  for (const auto& [name, folder] : level) {
    if (!is_stray_name(name)) sizes.push_back(folder.images);
  }
  std::ranges::sort(sizes);
  const int64_t usual = sizes.empty() ? 0 : sizes[sizes.size() / 2];
  std::set<std::string_view> found;
  for (const auto& [name, folder] : level) {
    if (2 * folder.images < usual && is_stray_name(name)) found.insert(name);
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
  const bool has_splits = nested == 1 && has_split_folders(folder);
  // A project's folder of data, beside a few pictures of its own.
  const bool holds_the_images = 50 * beside <= folder.images && std::ranges::any_of(folder.subfolders, [&](auto inner) {
                                  return is_generic(inner) && std::ranges::count_if(level, [&](const auto& of) {
                                                                return of.second.subfolders.contains(inner);
                                                              }) == 1;
                                });
  if (holds_the_images) return Answer::kYes;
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

bool hold_their_own_splits(const Level& level) {
  return std::ranges::all_of(std::views::values(level), [](const Folder& folder) {
    return has_split_folders(folder) &&
           std::ranges::all_of(folder.subfolders, [](auto inner) { return role_of_word(inner).has_value(); });
  });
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
  // Sets with their own splits, each of which has the classes: px28/train/CLASS and px56/train/CLASS.
  const auto holds_a_set = [](const Folder& folder) {
    return has_split_folders(folder) && folder.inner_folders.size() > 1;
  };
  if (are_initials(level) || std::ranges::all_of(std::views::values(level), holds_a_set)) return Answer::kMaybe;
  if (level.size() < 2 || inner.size() < 2 || pairs == inner.size() || look_like_subjects(inner, level))
    return Answer::kNo;
  if (std::ranges::all_of(std::views::keys(level), is_numbered_subject)) return Answer::kYes;
  if (std::ranges::all_of(inner, [](auto name) { return role_of_word(name) || is_generic(name); })) return Answer::kNo;
  // cat/indoor and dog/indoor look just like alice/happy and bob/happy.
  return 4 * pairs >= 3 * level.size() * inner.size() || level.size() >= 5 * inner.size() ? Answer::kMaybe
                                                                                          : Answer::kNo;
}

}  // namespace flashcaps::data
