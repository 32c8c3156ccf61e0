#include "data/catalog.h"

#include <glib.h>

#include <charconv>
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
  return std::ranges::any_of(std::string_view(of_numbers ? " " : ",;"), [&](char separator) {
    const auto is_label = [&](const auto& part) { return labels.contains(trimmed({part.begin(), part.end()})); };
    return label.find(separator) != std::string::npos &&
           (of_numbers || std::ranges::all_of(label | std::views::split(separator), is_label));
  });
}

}  // namespace

// macOS writes "é" as two characters and other systems as one. Bytes that are not UTF-8 become escapes.
std::string comparable(const std::string& name) {
  if (g_str_is_ascii(name.c_str()) != 0) return trimmed(name);
  const std::unique_ptr<char, void (*)(void*)> text(g_utf8_validate(name.c_str(), -1, nullptr) != 0
                                                        ? g_utf8_normalize(name.c_str(), -1, G_NORMALIZE_NFC)
                                                        : g_strescape(name.c_str(), nullptr),
                                                    g_free);
  return trimmed(text.get());
}

void Catalog::Ids::set(size_t entry, const std::string& value) {
  of_entry.resize(entry + 1, -1);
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
