#include "data/labels.h"

#include <fmt/format.h>
#include <glib.h>

#include <charconv>
#include <cmath>
#include <map>
#include <memory>
#include <regex>
#include <set>

#include "base/text.h"

namespace flashcaps::data {
namespace {

constexpr size_t kLongestNumber = 40;

// Equal for equal numbers; empty for other text.
std::string number_key(const std::string& label) {
  if (const auto whole = whole_number(label)) return *whole;
  const std::optional<double> value = label.find('.') != std::string::npos ? numeric_value(label) : std::nullopt;
  return value ? fmt::format("{}", *value) : "";
}

}  // namespace

std::optional<double> numeric_value(const std::string& text) {
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  return failure == std::errc() && *end == 0 && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

// macOS writes "é" as two characters and other systems as one. Bytes that are not UTF-8 become escapes.
std::string comparable(const std::string& name) {
  if (g_str_is_ascii(name.c_str()) != 0) return trimmed(name);
  const std::unique_ptr<char, void (*)(void*)> text(g_utf8_validate(name.c_str(), -1, nullptr) != 0
                                                        ? g_utf8_normalize(name.c_str(), -1, G_NORMALIZE_NFC)
                                                        : g_strescape(name.c_str(), nullptr),
                                                    g_free);
  return trimmed(text.get());
}

std::optional<std::string> whole_number(const std::string& label) {
  static const std::regex plain(R"((-?)0*(\d+)(?:\.0*|,(?:00?|0000+))?)");
  static const std::regex scientific(R"(-?\d\.\d+[eE][+-]\d+)");
  if (label.size() > kLongestNumber || g_utf8_validate(label.c_str(), -1, nullptr) == 0) return std::nullopt;
  std::string text;
  for (const char* at = label.c_str(); *at != 0; at = g_utf8_next_char(at)) {
    const int digit = g_unichar_digit_value(g_utf8_get_char(at));
    text += digit >= 0 ? static_cast<char>('0' + digit) : *at;
  }
  if (std::smatch parts; std::regex_match(text, parts, plain))
    return parts[2] == "0" ? "0" : parts[1].str() + parts[2].str();
  const double value = std::regex_match(text, scientific) ? numeric_value(text).value_or(NAN) : NAN;
  return value == std::floor(value) && std::abs(value) < 1e15 ? std::optional(std::to_string(std::llround(value)))
                                                              : std::nullopt;
}

std::vector<std::string> with_numbers_merged(const std::vector<std::string>& labels) {
  const auto is_digits = [](const std::string& label) {
    return label.find_first_not_of("-0123456789") == std::string::npos;
  };
  // Beside "10", "1.000" may be a thousand.
  const auto has_three_zeros = [](const std::string& label) { return label.ends_with(".000"); };
  if (std::ranges::any_of(labels, has_three_zeros) && !std::ranges::all_of(labels, has_three_zeros)) return labels;
  std::vector<std::string> merged;
  std::map<std::string, int> spellings;
  for (const std::string& label : labels) {
    const std::optional<std::string> number = whole_number(label);
    if (!number) return labels;
    ++spellings[merged.emplace_back(*number)];
  }
  // "007" keeps its zeros, unless "7" is there too.
  for (size_t at = 0; at < labels.size(); ++at) {
    if (spellings[merged[at]] == 1 && is_digits(labels[at])) merged[at] = labels[at];
  }
  return merged;
}

std::vector<int64_t> match_labels(const std::vector<std::string>& names, const std::vector<std::string>& known) {
  const std::set<std::string> own(names.begin(), names.end());
  std::map<std::string, int64_t> by_text;
  std::multimap<std::string, int64_t> by_number;
  for (int64_t at = 0; at < std::ssize(known); ++at) {
    by_text.emplace(known[at], at);
    // A source that has both "1.1" and "1.10" means two classes by them.
    if (!own.contains(known[at]) && !number_key(known[at]).empty()) by_number.emplace(number_key(known[at]), at);
  }
  std::vector<int64_t> positions;
  for (const std::string& name : names) {
    const std::string number = number_key(name);
    positions.push_back(by_text.contains(name)         ? by_text.at(name)
                        : by_number.count(number) == 1 ? by_number.find(number)->second
                                                       : -1);
  }
  return positions;
}

bool in_natural_order(const std::string& first, const std::string& second) {
  const auto rank = [](const std::string& name) {
    int64_t number = 0;
    const auto [end, failure] = std::from_chars(name.data(), name.data() + name.size(), number);
    const bool is_word = failure != std::errc() || *end != 0;
    return std::tuple(is_word, is_word ? 0 : number, std::string_view(name));
  };
  return rank(first) < rank(second);
}

}  // namespace flashcaps::data
