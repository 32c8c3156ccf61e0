#pragma once

#include <memory>
#include <string>
#include <vector>

struct pcre2_real_code_8;

namespace flashcaps::data {

// A regular expression, as Perl and Python write them, that finds a label or a group in an image's path.
class PathPattern {
 public:
  // Throws a UsageError, which names the setting, unless it is valid and has a group.
  PathPattern(const std::string& pattern, const char* setting);
  static void check(const std::string& pattern, const char* setting) { const PathPattern valid(pattern, setting); }

  // The first group that takes part in the first match; empty if there is none.
  std::string find_in(const std::string& path) const;

 private:
  std::shared_ptr<pcre2_real_code_8> regex_;
};

// A model's pattern applies only to data that it fits. False for an empty one.
bool fits_most(const std::string& pattern, const std::vector<std::string>& paths);

}  // namespace flashcaps::data
