#include "config/values.h"

#include <regex>

#include "base/errors.h"
#include "base/text.h"

namespace flashcaps::config {

Duration parse_duration(const std::string& text) {
  static const std::regex pattern(
      R"((?:(\d{0,6}\.?\d{1,6}) *h)? *(?:(\d{0,6}\.?\d{1,6}) *m(?:in)?)? *(?:(\d{0,6}\.?\d{1,6}) *s?)?)");
  const std::string word = lower_case(trimmed(text));
  std::smatch parts;
  double seconds = 0;
  static const std::regex milliseconds(R"((\d{0,6}\.?\d{1,6}) *ms)");
  if (word.size() < 64 && std::regex_match(word, parts, milliseconds)) seconds = std::stod(parts[1]) / 1000;
  // "1h30" is refused: people mean minutes by it, and a bare number means seconds.
  if (word.size() < 64 && std::regex_match(word, parts, pattern) &&
      (std::isalpha(word.empty() ? 0 : word.back()) != 0 || !(parts[1].matched || parts[2].matched))) {
    for (size_t part = 1; part <= 3; ++part)
      seconds = 60 * seconds + (parts[part].matched ? std::stod(parts[part]) : 0);
  }
  if (seconds <= 0) throw UsageError("a time must look like 90s, 20m, 1h30m or 10ms, got '{}'", text);
  return {text, seconds};
}

ImageSize parse_image_size(const std::string& text) {
  static const std::regex pattern(R"(([1-9]\d{0,4})(?: ?(?:x|×) ?([1-9]\d{0,4}))?)");
  const std::string word = lower_case(trimmed(text));
  std::smatch parts;
  if (!std::regex_match(word, parts, pattern)) {
    throw UsageError("image_size must look like 32 or 56x28 (height x width), got '{}'", text);
  }
  return {std::stoll(parts[1]), std::stoll(parts[parts[2].matched ? 2 : 1])};
}

Fold parse_fold(const std::string& text) {
  static const std::regex pattern(R"( *([1-9]\d{0,4}) */ *([1-9]\d{0,4}) *)");
  std::smatch parts;
  const Fold fold = text.size() < 64 && std::regex_match(text, parts, pattern)
                        ? Fold{std::stoll(parts[1]), std::stoll(parts[2])}
                        : Fold{};
  if (fold.count < 2 || fold.number > fold.count)
    throw UsageError("fold must be I/K with I from 1 to K, such as 1/5, got '{}'", text);
  return fold;
}

std::vector<std::string> choices_in(std::string_view enumerators) {
  std::vector<std::string> names(1);
  for (size_t at = 1; at < enumerators.size(); ++at) {
    if (enumerators[at] == ',') {
      names.emplace_back();
      at += 2;
      continue;
    }
    if (std::isupper(enumerators[at]) != 0 && !names.back().empty()) names.back() += '_';
    names.back() += static_cast<char>(std::tolower(enumerators[at]));
  }
  return names;
}

}  // namespace flashcaps::config
