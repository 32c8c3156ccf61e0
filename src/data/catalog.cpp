#include "data/catalog.h"

#include <set>

#include "data/label_lists.h"

namespace flashcaps::data {
namespace {

constexpr size_t kClassLimit = 30'000;
constexpr size_t kLabelLimit = 1000;

constexpr size_t kListLimit = 100'000;

void require_within_limits(const std::string& label, size_t most_bytes, size_t classes) {
  if (label.size() > most_bytes)
    throw Error("a label that starts with {:?} is longer than the limit of {} bytes", label.substr(0, 40), kLabelLimit);
  if (classes <= kClassLimit) return;
  throw Error("the data has more classes than the limit of {}; if the labels are elsewhere, pass --set labels_key=NAME",
              kClassLimit);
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
  const bool may_be_list = is_joined(label) || label.find_first_of("|,; ") != std::string::npos;
  const size_t before = labels.all().size();
  const int32_t number = labels.number_of(comparable(label));
  plain_labels += may_be_list ? 0 : labels.all().size() - before;
  require_within_limits(label, may_be_list ? kListLimit : kLabelLimit, plain_labels);
  return number;
}

std::string Catalog::file_of(const Entry& entry) const {
  if (!sources[entry.source].folder) return "";
  std::string name = sources[entry.source].name(entry.index);
  if (reading.folder.empty() || name.starts_with('/')) return name;
  return name.starts_with("..") ? (reading.folder / name).lexically_normal().string()
                                : reading.folder.string() + '/' + name;
}

std::vector<int64_t> Catalog::label_counts() const {
  std::vector<int64_t> counts(labels.all().size());
  for (const Entry& entry : entries) ++counts[entry.label];
  return counts;
}

bool Catalog::has_several_splits() const {
  return std::ranges::adjacent_find(entries, std::not_equal_to(), &Entry::role) != entries.end();
}

std::vector<std::string> Catalog::classes() const {
  if (label_separator.empty()) return labels.all();
  Names parts;
  for (const std::string& label : labels.all()) {
    for (const std::string& part : parts_of(label)) parts.number_of(part);
  }
  return parts.all();
}

void Catalog::count_list(const std::string& message) {
  if (images_with_lists.second++ == 0) images_with_lists.first = message;
}

void Catalog::rename_classes(const std::vector<std::string>& names) {
  if (label_separator.empty()) return rename_labels(names);
  std::map<std::string, std::string> new_names;
  for (const std::string& name : classes()) new_names.emplace(name, names[new_names.size()]);
  std::vector<std::string> lists;
  for (const std::string& label : labels.all()) {
    std::vector<std::string> parts = parts_of(label);
    for (std::string& part : parts) part = new_names.at(part);
    lists.push_back(joined(parts));
  }
  rename_labels(lists);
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
  const std::vector<std::string> all = classes();
  for (const std::string& name : all) require_within_limits(name, kLabelLimit, all.size());
  rename_classes(with_numbers_merged(all));
}

}  // namespace flashcaps::data
