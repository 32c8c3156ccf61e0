#include "data/path_pattern.h"

#include <glib.h>

#include <algorithm>

#include "base/errors.h"
#include "data/labels.h"

namespace flashcaps::data {

PathPattern::PathPattern(const std::string& pattern, const char* setting) {
  GError* failure = nullptr;
  GRegex* regex = g_regex_new(comparable(pattern).c_str(), G_REGEX_OPTIMIZE, GRegexMatchFlags{}, &failure);
  const std::unique_ptr<GError, void (*)(GError*)> owner(failure, g_error_free);
  if (regex == nullptr) throw UsageError("{} is not a regular expression: {}", setting, failure->message);
  regex_.reset(regex, g_regex_unref);
  if (g_regex_get_capture_count(regex) == 0)
    throw UsageError("{} needs round brackets around the part of the path to take, as in '([a-z]+)_'", setting);
}

std::string PathPattern::find_in(const std::string& path) const {
  const std::string text = comparable(path);
  GMatchInfo* match = nullptr;
  g_regex_match(static_cast<const GRegex*>(regex_.get()), text.c_str(), GRegexMatchFlags{}, &match);
  const std::unique_ptr<GMatchInfo, void (*)(GMatchInfo*)> owner(match, g_match_info_free);
  for (int group = 1, start = 0, end = 0; group < g_match_info_get_match_count(match); ++group) {
    if (g_match_info_fetch_pos(match, group, &start, &end) != 0 && start >= 0) return text.substr(start, end - start);
  }
  return "";
}

bool fits_most(const std::string& pattern, const std::vector<std::string>& paths) {
  if (pattern.empty()) return false;
  const PathPattern compiled(pattern, "the model's pattern");
  const auto fits = [&](const std::string& path) { return !compiled.find_in(path).empty(); };
  return 2 * std::ranges::count_if(paths, fits) > std::ssize(paths);
}

}  // namespace flashcaps::data
