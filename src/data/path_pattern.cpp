#include "data/path_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "data/labels.h"

namespace flashcaps::data {
namespace {

PCRE2_SPTR units_of(const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

PathPattern::PathPattern(const std::string& pattern, const char* setting) {
  const std::string text = comparable(pattern);
  int failure = 0;
  size_t offset = 0;
  regex_.reset(pcre2_compile(units_of(text), text.size(), PCRE2_UTF | PCRE2_UCP, &failure, &offset, nullptr),
               pcre2_code_free);
  if (!regex_) {
    std::array<char, 256> cause{};
    pcre2_get_error_message(failure, reinterpret_cast<PCRE2_UCHAR*>(cause.data()), cause.size());
    throw UsageError("{} is not a regular expression: {}, at character {}", setting, cause.data(), offset);
  }
  uint32_t groups = 0;
  pcre2_pattern_info(regex_.get(), PCRE2_INFO_CAPTURECOUNT, &groups);
  if (groups == 0)
    throw UsageError("{} needs round brackets around the part of the path to take, as in '([a-z]+)_'", setting);
}

std::string PathPattern::find_in(const std::string& path) const {
  const std::string text = comparable(path);
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create_from_pattern(regex_.get(), nullptr), pcre2_match_data_free);
  const int64_t groups = pcre2_match(regex_.get(), units_of(text), text.size(), 0, 0, match.get(), nullptr);
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  for (int64_t group = 1; group < groups; ++group) {
    const auto [start, end] = std::pair(bounds[2 * group], bounds[2 * group + 1]);
    if (start != PCRE2_UNSET) return text.substr(start, end - start);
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
