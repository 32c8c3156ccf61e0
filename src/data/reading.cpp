#include "data/reading.h"

#include <fmt/ranges.h>

#include <ranges>

namespace flashcaps::data {
namespace {

using Phrases = std::vector<std::string>;

// "a, b and c", without repeats, and cut short if there are many.
std::string in_a_row(const Phrases& given) {
  constexpr size_t kMostShown = 4;
  Phrases all;
  for (const std::string& phrase : given) {
    if (std::ranges::count(all, phrase) == 0) all.push_back(phrase);
  }
  if (all.size() > kMostShown + 1) {
    all[kMostShown] = fmt::format("{} more", all.size() - kMostShown);
    all.resize(kMostShown + 1);
  }
  if (all.size() < 2) return all.empty() ? "" : all.front();
  return fmt::format("{} and {}", fmt::join(all | std::views::take(all.size() - 1), ", "), all.back());
}

// "train/CLASS/*" for folders.
std::string files_of(const Reading::Part& part) {
  if (!part.table.empty() || !part.images.empty()) return part.table.empty() ? part.images : part.table;
  std::string path;
  for (size_t at = 0; at < part.folders.size(); ++at)
    path += (at == part.label_folder ? "CLASS" : part.folders[at].empty() ? "*" : part.folders[at]) + '/';
  return path.empty() ? "all folders" : path + '*';
}

std::string column_or_array(const Reading::Part& part, const std::string& name) {
  return part.table.empty() ? name : fmt::format("the column {:?}", name);
}

std::string label_origin(const Reading::Part& part) {
  if (part.labels.size() > 1) return "the columns " + in_a_row(part.labels);
  return part.labels.empty() ? "the folder CLASS" : column_or_array(part, part.labels.front());
}

std::string split_origin(const Reading::Part& part) {
  Phrases marks;
  for (const auto& [column, value, split] : part.split_marks) {
    marks.push_back(role_of_word(value) ? column_or_array(part, column)
                                        : fmt::format("{}={} for {}", column, value, split_name(split)));
  }
  return in_a_row(marks);
}

}  // namespace

std::string describe(const Reading& reading) {
  if (reading.layout == "masks")
    return "Each image has a mask of its name, and a folder in its path may name its split.";
  if (reading.layout == "anomalies")
    return "The images in a folder called good are good, and any others are anomalous.";
  Phrases files, labels, splits, groups;
  std::vector<Reading::Part> parts = reading.parts;
  std::ranges::stable_sort(parts, {}, &Reading::Part::split);
  for (const Reading::Part& part : parts) {
    const bool names_split = part.split && reading.parts.size() > 1;
    files.push_back(files_of(part) + (names_split ? fmt::format(" ({})", split_name(*part.split)) : ""));
    if (!part.labels.empty() || part.label_folder) labels.push_back(label_origin(part));
    if (!part.split_marks.empty()) splits.push_back(split_origin(part));
    if (!part.groups.empty()) groups.push_back(column_or_array(part, part.groups));
  }
  for (const Reading::Part& side : reading.side_tables) {
    if (!side.split_marks.empty()) splits.push_back(fmt::format("{} in {}", split_origin(side), side.table));
    if (side.split_marks.empty() && side.split) splits.push_back(side.table);
    if (!side.groups.empty()) groups.push_back(fmt::format("{} in {}", column_or_array(side, side.groups), side.table));
  }
  if (!reading.label_pattern.empty()) labels = {"the pattern " + reading.label_pattern};
  if (!reading.group_pattern.empty()) groups = {"the pattern " + reading.group_pattern};
  std::string sentence =
      fmt::format("The images are those in {}{}", in_a_row(files), reading.masks.empty() ? "" : ", less their masks");
  sentence += labels.empty() ? ", without labels" : "; their labels come from " + in_a_row(labels);
  if (!splits.empty()) sentence += "; their splits from " + in_a_row(splits);
  if (!groups.empty()) sentence += "; their groups from " + in_a_row(groups);
  return sentence + '.';
}

void to_json(Json& json, const Reading& reading) {
  const auto listed = [](const std::vector<Reading::Part>& parts) {
    Json all = Json::array();
    for (const Reading::Part& part : parts) {
      Json marks = Json::array();
      for (const auto& [column, value, split] : part.split_marks)
        marks.push_back({{"column", column}, {"value", value}, {"split", split_name(split)}});
      all.push_back({{"files", files_of(part)},
                     {"images", part.images},
                     {"labels", part.labels},
                     {"groups", part.groups},
                     {"split", part.split ? Json(split_name(*part.split)) : Json()},
                     {"split_marks", marks}});
    }
    return all;
  };
  json = {{"sentence", describe(reading)},
          {"parts", listed(reading.parts)},
          {"side_tables", listed(reading.side_tables)},
          {"label_pattern", reading.label_pattern},
          {"group_pattern", reading.group_pattern},
          {"strays", reading.strays},
          {"masks", reading.masks}};
}

}  // namespace flashcaps::data
