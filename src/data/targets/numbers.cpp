// The layouts find numbers as they find labels, and here those labels become values.
#include <regex>
#include <set>

#include "base/text.h"
#include "data/id_names.h"
#include "data/labels.h"
#include "data/layouts/layouts.h"
#include "data/targets/readers.h"

namespace flashcaps::data {
namespace {

std::vector<std::string> column_names(const Reading::Part& part, size_t count) {
  if (!part.table.empty() && part.labels.size() == count) return part.labels;
  std::vector<std::string> names(count, "value");
  for (size_t at = 0; at < count && count > 1; ++at) names[at] += std::to_string(at + 1);
  return names;
}

}  // namespace

std::optional<float> measured_value(std::string text) {
  // "1,500" may be either.
  static const std::regex with_decimal_comma(R"([-+]?(?:0,\d{1,30}|\d{1,30},(?:\d{1,2}|\d{4,30})|\d{4,30},\d{3}))");
  text = trimmed(text);
  if (is_missing(text) || lower_case(text) == "na") return NAN;
  if (text.size() < 64 && std::regex_match(text, with_decimal_comma)) std::ranges::replace(text, ',', '.');
  const std::optional<double> value = numeric_value(text.starts_with('+') ? text.substr(1) : text);
  return value && std::abs(*value) < 1e18 ? std::optional(static_cast<float>(*value)) : std::nullopt;
}

Catalog read_numbers(const io::Path& path, ReadOptions options) {
  options.reads_numbers = true;
  Catalog catalog = read_layout(path, options);
  Targets& targets = *(catalog.targets = std::make_shared<Targets>());
  targets.settled.task = "numbers";
  for (Catalog::Entry& entry : catalog.entries) {
    const std::string& label = catalog.labels.all()[entry.label];
    const auto name = [&] { return catalog.sources[entry.source].name(entry.index); };
    std::vector<float>& values = targets.numbers.emplace_back();
    for (size_t first = 0, end = 0; first < label.size(); first = end + 1) {
      end = std::min(label.find(kAfterNumber, first), label.size());
      const std::optional<float> value = measured_value(label.substr(first, end - first));
      if (!value)
        throw Error("{} has {:?} where one number belongs; write it plainly, as in 1500 or 1.5", name(),
                    label.substr(first, end - first));
      values.push_back(*value);
    }
    if (std::ranges::all_of(values, [](float value) { return std::isnan(value); }))
      throw Error("{} has no number; give it one, or leave it out", name());
    if (values.size() != targets.numbers.front().size())
      throw Error("{} has {} numbers, and the first image {}", name(), values.size(), targets.numbers.front().size());
    entry.label = 0;
  }
  catalog.labels = {};
  catalog.add_label("numbers");
  targets.names = column_names(catalog.reading.parts.front(), targets.numbers.front().size());
  if (options.model_classes.empty()) return catalog;
  if (targets.names.size() != options.model_classes.size())
    throw Error("the data has {} numbers for each image, and the model gives {}", targets.names.size(),
                options.model_classes.size());
  targets.names = options.model_classes;
  return catalog;
}

bool are_plainly_measured(const Targets& numbers) {
  constexpr size_t kLeastValues = 10;
  for (size_t column = 0; column < numbers.names.size(); ++column) {
    std::set<float> values;
    for (const std::vector<float>& row : numbers.numbers) {
      if (!std::isnan(row[column])) values.insert(row[column]);
    }
    const bool has_fractions = std::ranges::any_of(values, [](float value) { return value != std::floor(value); });
    const bool is_named = numbers.names[column] != "value" && names_a_measurement(numbers.names[column]);
    if (values.size() < kLeastValues || !(has_fractions || is_named)) return false;
  }
  return true;
}

}  // namespace flashcaps::data
