#include "data/hints.h"

#include <glib.h>

#include <map>
#include <set>

#include "base/errors.h"
#include "base/text.h"

namespace flashcaps::data {
namespace {

bool is_separator(char letter) { return static_cast<uint8_t>(letter) < 128 && !g_ascii_isalnum(letter); }

}  // namespace

std::vector<std::string> ReadOptions::names(std::string LayoutHints::* key, std::vector<std::string> usual) const {
  if (!(given.*key).empty()) return {squeezed(given.*key)};
  if (!(remembered.*key).empty()) usual.insert(usual.begin(), squeezed(remembered.*key));
  return usual;
}

std::vector<std::string> ReadOptions::label_names() const {
  return names(&LayoutHints::labels_key, {"label", "labels", "finelabels", "class", "classname", "classlabel",
                                          "category", "target", "targets", "diagnosis", "y"});
}

std::vector<std::string> ReadOptions::group_names() const {
  return names(&LayoutHints::groups_key, {"group", "groups", "groupid", "patient", "patientid", "subjectid"});
}

std::string squeezed(std::string_view name) {
  std::string letters = lower_case(std::string(name));
  std::erase_if(letters, is_separator);
  return letters;
}

bool is_missing(const std::string& text) {
  static const std::set<std::string> marks{"",      "nan",     "null",   "n/a",     "<na>", "#n/a",
                                           "#ref!", "#value!", "#name?", "#div/0!", "#num!"};
  return marks.contains(lower_case(text));
}

const char* split_name(Role role) { return std::array{"train", "val", "test", "unused"}.at(static_cast<size_t>(role)); }

std::optional<Role> role_of_word(std::string_view word) {
  static const std::map<std::string, Role> roles{
      {"train", Role::kTrain},  {"training", Role::kTrain},  {"trainval", Role::kTrain},   {"val", Role::kVal},
      {"valid", Role::kVal},    {"validation", Role::kVal},  {"test", Role::kTest},        {"testing", Role::kTest},
      {"t10k", Role::kTest},    {"dev", Role::kVal},         {"eval", Role::kTest},        {"holdout", Role::kTest},
      {"heldout", Role::kTest}, {"evaluation", Role::kTest}, {"privatetest", Role::kTest}, {"publictest", Role::kVal},
      {"validate", Role::kVal}, {"validating", Role::kVal},  {"devel", Role::kVal},        {"trn", Role::kTrain},
      {"tst", Role::kTest}};
  std::string bare = squeezed(word);
  bare.erase(bare.find_last_not_of("0123456789") + 1);  // "train2017"
  for (const std::string_view suffix : {"images", "imgs", "list", "split", "set", "data"}) {
    if (bare.ends_with(suffix)) bare.erase(bare.size() - suffix.size());
  }
  const auto found = roles.find(bare);
  return found == roles.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Role> role_in_name(std::string_view name) {
  for (auto start = name.begin(); start != name.end();) {
    const auto end = std::find_if(start, name.end(), is_separator);
    if (const std::optional<Role> role = role_of_word({start, end})) return role;
    start = end == name.end() ? end : end + 1;
  }
  return std::nullopt;
}

}  // namespace flashcaps::data
