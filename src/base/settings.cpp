#include "base/settings.h"

#include <charconv>
#include <cmath>
#include <regex>

#include "base/errors.h"
#include "base/text.h"

namespace flashcaps {
namespace {

Json parse_number(const Setting& setting, const std::string& text) {
  const bool whole = setting.kind == Setting::Kind::kInteger;
  double value = NAN;
  const char* end = text.data() + text.size();
  const bool in_range =
      std::from_chars(text.data(), end, value).ptr == end && value >= setting.least && value <= setting.most;
  if (!in_range || (whole && value != std::floor(value))) {
    throw UsageError("{} must be a {} from {} to {}, got '{}'", setting.name, whole ? "whole number" : "number",
                     setting.least, setting.most, text);
  }
  return whole ? Json(static_cast<int64_t>(value)) : Json(value);
}

bool parse_switch(const Setting& setting, const std::string& text) {
  if (text == "true" || text == "on" || text == "yes" || text == "1") return true;
  if (text == "false" || text == "off" || text == "no" || text == "0") return false;
  throw UsageError("{} must be true or false, got '{}'", setting.name, text);
}

Json parse(const Setting& setting, const Json& value) {
  if (value.is_null() && setting.preset.is_null()) return value;
  if (value.is_null() || value.is_structured()) {
    throw UsageError("{} must be a single value, got {}", setting.name, value.type_name());
  }
  std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  if (setting.kind == Setting::Kind::kText) return text;
  std::string word = lower_case(trimmed(text));
  if (setting.kind == Setting::Kind::kSwitch) return parse_switch(setting, word);
  if (setting.kind != Setting::Kind::kChoice) return parse_number(setting, word);
  if (std::ranges::count(setting.choices, word) == 0) throw unknown_name(setting.name, text, setting.choices);
  return word;
}

}  // namespace

Setting Setting::integer(std::string name, Json preset, double least, double most, std::string help) {
  return {std::move(name), Kind::kInteger, std::move(preset), std::move(help), least, most};
}

Setting Setting::number(std::string name, Json preset, double least, double most, std::string help) {
  return {std::move(name), Kind::kNumber, std::move(preset), std::move(help), least, most};
}

Setting Setting::on_off(std::string name, bool preset, std::string help) {
  return {std::move(name), Kind::kSwitch, preset, std::move(help)};
}

Setting Setting::choice(std::string name, std::vector<std::string> choices, std::string help) {
  return {std::move(name), Kind::kChoice, choices.front(), std::move(help), 0, 0, std::move(choices)};
}

Setting Setting::text(std::string name, Json preset, std::string help) {
  return {std::move(name), Kind::kText, std::move(preset), std::move(help)};
}

Setting Setting::only_with(std::string other, Json value, std::string harm) && {
  conditions.push_back({std::move(other), std::move(value), true});
  this->harm = std::move(harm);
  return std::move(*this);
}

Setting Setting::not_with(std::string other, Json value) && {
  conditions.push_back({std::move(other), std::move(value), false});
  return std::move(*this);
}

Schema only_with(const std::string& other, const Json& value, Schema schema) {
  for (Setting& setting : schema) setting.conditions.insert(setting.conditions.begin(), {other, value, true});
  return schema;
}

std::optional<std::string> Settings::obstacle_to(const Setting& setting) const {
  const auto as_typed = [](const Json& value) -> std::string {
    if (value.is_boolean()) return value == true ? "on" : "off";
    return value.is_null()     ? "none"
           : value.is_string() ? value.get<std::string>()
                               : fmt::format("{}", value.get<double>());
  };
  for (const auto& [other, value, equal] : setting.conditions) {
    if (!values_.contains(other) || (values_[other] == value) == equal) continue;
    return fmt::format("{} {} with {}={}{}", setting.name, setting.harm.empty() ? "has no effect" : setting.harm, other,
                       as_typed(values_[other]), equal ? fmt::format("; it needs {}={}", other, as_typed(value)) : "");
  }
  return std::nullopt;
}

Settings::Settings(Schema schema) : schema_(std::move(schema)) {
  for (const Setting& setting : schema_) values_[setting.name] = setting.preset;
}

void Settings::set(const std::string& name, const Json& value) {
  values_[name] = parse(find_named("setting", name, schema_), value);
}

void Settings::set_all(const Json& values) {
  for (const auto& [name, value] : values.items()) set(name, value);
}

double parse_duration(const std::string& text) {
  static const std::regex pattern(
      R"((?:(\d{0,6}\.?\d{1,6}) *h)? *(?:(\d{0,6}\.?\d{1,6}) *m(?:in)?)? *(?:(\d{0,6}\.?\d{1,6}) *s?)?)");
  const std::string word = lower_case(trimmed(text));
  std::smatch parts;
  double seconds = 0;
  // "1h30" is refused: people mean minutes by it, and a bare number means seconds.
  if (word.size() < 64 && std::regex_match(word, parts, pattern) &&
      (std::isalpha(word.empty() ? 0 : word.back()) != 0 || !(parts[1].matched || parts[2].matched))) {
    for (size_t part = 1; part <= 3; ++part)
      seconds = 60 * seconds + (parts[part].matched ? std::stod(parts[part]) : 0);
  }
  if (seconds <= 0) throw UsageError("time must look like 90s, 20m or 1h30m, got '{}'", text);
  return seconds;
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

}  // namespace flashcaps
