#include "data/catalog.h"

#include <ranges>
#include <set>

#include "base/text.h"

namespace flashcaps::data {
namespace {

constexpr size_t kClassLimit = 30'000;
constexpr size_t kLabelLimit = 1000;

// "a|b" and "['a', 'b']" always do. Other separators also occur in names, so there each part must be a label itself.
bool looks_like_list(const std::string& label, const std::set<std::string>& labels) {
  const bool bracketed = label.starts_with('[') && label.ends_with(']');
  if (label.size() > 1 && label.find_first_of(bracketed ? "|, " : "|") != std::string::npos) return true;
  const bool of_numbers = label.find_first_not_of("0123456789 ") == std::string::npos;
  return std::ranges::any_of(std::string_view(of_numbers ? " " : ",; "), [&](char separator) {
    const auto is_label = [&](const auto& part) { return labels.contains(trimmed({part.begin(), part.end()})); };
    return label.find(separator) != std::string::npos &&
           (of_numbers || std::ranges::all_of(label | std::views::split(separator), is_label));
  });
}

}  // namespace

void Catalog::Ids::set(size_t entry, const std::string& value) {
  of_entry.resize(std::max(entry + 1, of_entry.size()), -1);
  if (!is_missing(value)) of_entry[entry] = names.number_of(comparable(value));
}

int32_t Names::number_of(const std::string& name) {
  const auto [found, is_new] = numbers_.try_emplace(name, names_.size());
  if (is_new) names_.push_back(name);
  return found->second;
}

int32_t Catalog::add_label(const std::string& label) {
  if (label.size() > kLabelLimit)
    throw Error("a label that starts with {:?} is longer than the limit of {} bytes", label.substr(0, 40), kLabelLimit);
  const int32_t number = labels.number_of(comparable(label));
  if (labels.all().size() > kClassLimit) {
    throw Error(
        "the data has more classes than the limit of {}; if the labels are elsewhere, pass --set labels_key=NAME",
        kClassLimit);
  }
  return number;
}

void Catalog::add_entry(const std::string& label, Role role, const std::string& group) {
  const auto source = static_cast<int32_t>(sources.size());
  const int32_t index = !entries.empty() && entries.back().source == source ? entries.back().index + 1 : 0;
  entries.push_back({source, index, add_label(label), group.empty() ? -1 : groups.number_of(comparable(group)), role});
}

void Catalog::rename_labels(const std::vector<std::string>& names) {
  labels = {};
  for (Entry& entry : entries) entry.label = labels.number_of(names[entry.label]);
}

void Catalog::settle_labels() {
  const std::vector<std::string> names = labels.all();
  std::set<int32_t> of_test;
  std::set<int32_t> of_others;
  for (const Entry& entry : entries) (entry.role == Role::kTest ? of_test : of_others).insert(entry.label);
  const bool are_hidden = of_test.size() == 1 && whole_number(names[*of_test.begin()]) == "-1" && !of_others.empty() &&
                          !of_others.contains(*of_test.begin());
  if (are_hidden) {
    const auto is_test = [&](size_t entry) { return entries[entry].role == Role::kTest; };
    for (auto& [name, ids] : possible_ids)
      std::erase_if(ids.of_entry, [&](const int32_t& id) { return is_test(&id - ids.of_entry.data()); });
    std::erase_if(entries, [](const Entry& entry) { return entry.role == Role::kTest; });
    warnings.emplace_back("every test image has the label -1, which stands for none; left out");
    rename_labels(names);
  }
  rename_labels(with_numbers_merged(labels.all()));
}

void Catalog::check_typed_labels() {
  if (labels_in_order) return;
  const std::set<std::string> distinct(labels.all().begin(), labels.all().end());
  std::map<std::string, std::string> by_lower_case;
  for (const std::string& label : distinct) {
    if (looks_like_list(label, distinct))
      throw Error("the label {:?} looks like several labels in one; an image takes exactly one", label);
    if (label == "NA" || label == "None")
      warnings.push_back(fmt::format("{:?} counts as a class; if it means no label, leave those images out", label));
    const auto [other, is_new] = by_lower_case.try_emplace(lower_case(label), label);
    if (!is_new && label.size() > 1)
      warnings.push_back(
          fmt::format("{:?} and {:?} differ only in case, and count as two classes", other->second, label));
  }
}

}  // namespace flashcaps::data
