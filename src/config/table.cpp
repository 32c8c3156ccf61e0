#include "config/table.h"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"

namespace flashcaps::config {
namespace {

template <class Value>
struct Bare : std::type_identity<Value> {};
template <class Value>
struct Bare<std::optional<Value>> : std::type_identity<Value> {};

double parse_number(const Option& option, const std::string& text, bool whole) {
  double value = NAN;
  const char* end = text.data() + text.size();
  const bool in_range =
      std::from_chars(text.data(), end, value).ptr == end && value >= option.least && value <= option.most;
  if (in_range && (!whole || value == std::floor(value))) return value;
  throw UsageError("{} must be a {} from {} to {}, got '{}'", option.key, whole ? "whole number" : "number",
                   option.least, option.most, text);
}

bool parse_switch(const Option& option, const std::string& text) {
  if (text == "true" || text == "on" || text == "yes" || text == "1") return true;
  if (text == "false" || text == "off" || text == "no" || text == "0") return false;
  throw UsageError("{} must be true or false, got '{}'", option.key, text);
}

template <class Field>
Field parse(const Option& option, const Json& value) {
  using Value = Bare<Field>::type;
  if (value.is_null() && !std::is_same_v<Value, Field>) return {};
  if (value.is_null() || value.is_structured())
    throw UsageError("{} must be a single value, got {}", option.key, value.type_name());
  const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  const std::string word = lower_case(trimmed(text));
  const auto choice = std::ranges::find(option.choices, word);
  if (!option.choices.empty() && choice == option.choices.end()) throw unknown_name(option.key, text, option.choices);
  if constexpr (std::is_same_v<Value, bool>)
    return parse_switch(option, word);
  else if constexpr (std::is_enum_v<Value>)
    return static_cast<Value>(choice - option.choices.begin());
  else if constexpr (std::is_arithmetic_v<Value>)
    return static_cast<Value>(parse_number(option, word, std::is_integral_v<Value>));
  else if constexpr (std::is_same_v<Value, Duration>)
    return parse_duration(text);
  else if constexpr (std::is_same_v<Value, ImageSize>)
    return parse_image_size(text);
  else if constexpr (std::is_same_v<Value, Fold>)
    return parse_fold(text);
  else
    return option.choices.empty() && !option.is(kAnyCase) ? text : word;
}

Json as_json(const Duration& duration) { return duration.text; }
Json as_json(const Fold& fold) { return fmt::format("{}/{}", fold.number, fold.count); }
Json as_json(const ImageSize& size) {
  return size.height == size.width ? std::to_string(size.height) : fmt::format("{}x{}", size.height, size.width);
}
template <class Value>
Json as_json(const Value& value) {
  if constexpr (std::is_enum_v<Value>)
    return name_of(value);
  else
    return value;
}
template <class Value>
Json as_json(const std::optional<Value>& value) {
  return value ? as_json(*value) : Json();
}

template <auto kField, class Field>
Option declare(Key id, const char* name, const char* help, Traits traits) {
  using Value = Bare<Field>::type;
  if (traits.key == nullptr) traits.key = name;
  if constexpr (std::is_enum_v<Value>) traits.choices = choices_in(enumerators(Value()));
  const char* type = std::is_same_v<Value, bool>       ? "bool"
                     : std::is_integral_v<Value>       ? "int"
                     : std::is_floating_point_v<Value> ? "float"
                                                       : "str";
  return {std::move(traits),
          id,
          help,
          type,
          [](const Options& options) { return as_json(options.*kField); },
          [](const Option& self, Options& options, const Json& value) { options.*kField = parse<Field>(self, value); }};
}

Condition unless(Key other, Json value) { return {other, std::move(value), false}; }

}  // namespace

const Option& option(Key key) {
  static const Condition kCapsuleHead{Key::head, Json::array({"capsules", "positions"})};
  static const Condition kHeadOfVectors = unless(Key::head, Json::array({"linear", "depths"}));
  static const std::vector<Option> all{
#define OPTION(type, field, value, help, ...) declare<&Options::field, type>(Key::field, #field, help, {__VA_ARGS__}),
#include "config/run_options.inc"
//
#include "config/model_options.inc"
#undef OPTION
  };
  return all[static_cast<size_t>(key)];
}

Keys run_keys(std::span<const Key> model_keys) {
  Keys keys{
#define OPTION(type, key, ...) Key::key,
#include "config/run_options.inc"
#undef OPTION
  };
  keys.insert(keys.end(), model_keys.begin(), model_keys.end());
  return keys;
}

const Option* find_option(std::string_view name, std::span<const Key> keys) {
  const auto found = std::ranges::find(keys, name, [](Key key) { return option(key).key; });
  return found == keys.end() ? nullptr : &option(*found);
}

std::optional<std::string> Option::obstacle_in(const Options& options) const {
  for (const auto& [other, value, equal] : needs) {
    const Json actual = option(other).get(options);
    const bool matches =
        value.is_array() ? std::find(value.begin(), value.end(), actual) != value.end() : actual == value;
    if (matches == equal) continue;
    const char* name = option(other).key;
    return fmt::format("{} {} with {}={}{}", key, harm != nullptr ? harm : "has no effect", name, as_typed(actual),
                       equal ? fmt::format("; it needs {}={}", name, as_typed(value)) : "");
  }
  return std::nullopt;
}

Json to_json(const Options& options, std::span<const Key> keys) {
  Json values = Json::object();
  for (const Key key : keys) values[option(key).key] = option(key).get(options);
  return values;
}

void assign(Options& options, const Json& values, std::span<const Key> keys) {
  for (const auto& [name, value] : values.items()) {
    if (const Option* found = find_option(name, keys)) {
      found->set(options, value);
      continue;
    }
    std::vector<std::string> known;
    for (const Key key : keys) known.emplace_back(option(key).key);
    throw unknown_name("setting", name, known);
  }
}

Values values_of(const Options& options, std::span<const Key> keys) {
  Values values;
  for (const Key key : keys) values[key] = option(key).get(options);
  return values;
}

std::string as_typed(const Json& value) {
  if (value.is_array()) return fmt::format("{}", fmt::join(value.get<std::vector<std::string>>(), " or "));
  if (value.is_boolean()) return value == true ? "on" : "off";
  if (value.is_number()) return fmt::format("{}", value.get<double>());
  return value.is_null() ? "none" : value.get<std::string>();
}

}  // namespace flashcaps::config
