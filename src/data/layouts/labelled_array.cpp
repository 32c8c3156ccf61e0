#include "data/layouts/labelled_array.h"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <set>

#include "data/checks/checks.h"
#include "data/label_lists.h"

namespace flashcaps::data {
namespace {

// [N] or [N,classes]
io::Array as_rows(const FoundArray& found) {
  io::Array array = found.array;
  if (array.type.kind == 'O')
    throw Error("{} holds objects; save it as numbers or strings, such as with .astype(str)", found.name);
  if (array.rank() == 2 && array.shape[1] == 1) array = array.permuted({1, 0});
  if (array.rank() == 2 && array.shape[0] == 1) array = array.row(0);
  if (array.rank() == 1 || (array.rank() == 2 && array.type.is_number())) return array;
  throw Error("{} has the shape {}; it needs one value an image, or a one-hot row", found.name, found.array.shape);
}

// `row` is a single value, or zeros and ones.
std::string value_of(const io::Array& row, const std::string& name, int64_t index) {
  if (row.rank() == 0) {
    if (row.type.is_number() && !std::isfinite(row.number())) throw Error("{}[{}] is NaN or infinite", name, index);
    if (row.type.is_number() && row.number() != std::floor(row.number()))
      throw Error("{}[{}] is {}, which is not a whole number; to learn numbers, pass {}", name, index, row.text(),
                  kWayToNumbers);
    std::string text = row.text();
    if (is_missing(text)) throw Error("{}[{}] is {:?}, which stands for a missing value", name, index, text);
    return text;
  }
  std::vector<std::string> hot;
  for (int64_t column = 0; column < row.shape[0]; ++column) {
    const double value = row.row(column).number();
    if (value != 0 && value != 1)
      throw Error("{}[{}] holds {}, so it is neither one label nor a one-hot row; to learn numbers, pass {}", name,
                  index, value, kWayToNumbers);
    if (value == 1) hot.push_back(std::to_string(column));
  }
  return hot.size() == 1 ? hot.front() : joined(hot);
}

std::string numbers_of(const io::Array& row) {
  if (row.rank() == 0) return (row.type.is_number() ? fmt::format("{}", row.number()) : row.text()) + kAfterNumber;
  std::string text;
  for (int64_t column = 0; column < row.shape[0]; ++column) text += numbers_of(row.row(column));
  return text;
}

// Replaces the catalog's labels, which are numbers, by their names.
void name_classes(Catalog& catalog, const ClassNames& classes) {
  std::vector<int64_t> numbers;
  for (const std::string& label : catalog.classes()) {
    if (std::from_chars(label.data(), label.data() + label.size(), numbers.emplace_back()).ptr !=
        label.data() + label.size())
      return;
  }
  if (numbers.empty()) return;
  const auto [least, most] = std::ranges::minmax(numbers);
  const int64_t first = least >= 1 && most == std::ssize(classes.names) ? 1 : 0;
  Catalog named;
  std::map<int64_t, int32_t> renumbered;
  for (const int64_t number : std::set(numbers.begin(), numbers.end())) {
    if (number < first || number - first >= std::ssize(classes.names) || classes.names[number - first].empty()) {
      throw Error("{} has no name for label {}; its first name is for label {}", classes.origin, number, first);
    }
    const std::string& name = classes.names[number - first];
    const int32_t position = named.add_label(name);
    if (position < std::ssize(renumbered)) throw Error("{} names two classes '{}'", classes.origin, name);
    renumbered[number] = position;
  }
  if (!catalog.label_separator.empty()) {
    std::vector<std::string> names(numbers.size());
    std::ranges::transform(numbers, names.begin(),
                           [&](int64_t number) { return named.labels.all()[renumbered[number]]; });
    return catalog.rename_classes(names);
  }
  catalog.labels = named.labels;
  catalog.labels_in_order = true;
  for (Catalog::Entry& entry : catalog.entries) entry.label = renumbered[numbers[entry.label]];
}

}  // namespace

ClassNames read_class_names(const io::Path& folder, std::initializer_list<const char*> files) {
  for (const char* file : files) {
    if (!std::filesystem::exists(folder / file)) continue;
    ClassNames classes{io::read_lines(folder / file), folder / file};
    while (!classes.names.empty() && classes.names.back().empty()) classes.names.pop_back();
    return classes;
  }
  return {};
}

Catalog catalog_of_arrays(const std::string& layout, const std::vector<LabelledArray>& parts, const ClassNames& classes,
                          const ReadOptions& options) {
  Catalog catalog{.reading = {layout}};
  for (const LabelledArray& part : parts) {
    io::Array labels = as_rows(part.labels);
    // MATLAB keeps one-hot labels in columns.
    if (labels.rank() == 2 && part.hints.count_last && labels.shape[0] != part.images.array.shape.at(0))
      labels = labels.permuted({1, 0});
    AxisHints hints = part.hints;
    hints.count = labels.shape[0];
    const io::Array images = as_images(part.images.array, part.images.name, options, hints);
    const auto require_one_each = [&](const io::Array& rows, const std::string& name) {
      if (rows.shape[0] == images.shape[0]) return;
      throw Error("{} holds {} images, but {} holds {} values", part.images.name, images.shape[0], name, rows.shape[0]);
    };
    require_one_each(labels, part.labels.name);
    const io::Array groups = part.groups ? as_rows(*part.groups) : io::Array();
    const std::string groups_name = part.groups ? part.groups->name : "";
    if (part.groups) require_one_each(groups, groups_name);
    for (const auto& [name, ids] : part.possible_ids) {
      const bool has_one_each =
          ids.array.size() == images.shape[0] && (ids.array.type.is_number() || ids.array.type.is_text());
      if (!has_one_each || ids.array.rank() == 0 || ids.array.rank() > 2 ||
          std::ranges::max(ids.array.shape) != images.shape[0])
        continue;
      const io::Array rows = as_rows(ids);
      for (int64_t index = 0; index < rows.shape[0]; ++index)
        catalog.possible_ids[name].set(catalog.entries.size() + index, rows.row(index).text());
    }
    catalog.reading.parts.push_back({.images = part.images.name,
                                     .labels = {part.labels.name},
                                     .groups = options.ignores_groups ? "" : groups_name,
                                     .split = part.role});
    ImageSource source = array_source(images, part.images.file, part.images.name);
    for (int64_t index = 0; index < source.count; ++index) {
      const std::string label =
          options.reads_numbers ? numbers_of(labels.row(index)) : value_of(labels.row(index), part.labels.name, index);
      if (is_joined(label))
        catalog.count_list(fmt::format("{}[{}] marks {}", part.labels.name, index,
                                       parts_of(label).empty() ? "no label" : "several labels"));
      catalog.add_entry(label, part.role,
                        part.groups && !options.ignores_groups ? value_of(groups.row(index), groups_name, index) : "");
    }
    catalog.sources.push_back(std::move(source));
  }
  catalog.holds_numbers = options.reads_numbers;
  if (options.reads_numbers) return catalog;
  find_label_lists(catalog, options);
  catalog.settle_labels();
  if (!classes.names.empty()) name_classes(catalog, classes);
  return catalog;
}

}  // namespace flashcaps::data
