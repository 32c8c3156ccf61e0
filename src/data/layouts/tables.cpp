// Which tables belong together, and what each set of them could mean.
#include <fmt/ranges.h>

#include <ranges>
#include <regex>
#include <unordered_set>

#include "base/text.h"
#include "data/layouts/table_reader.h"

namespace flashcaps::data {
namespace {

constexpr size_t kMostGuesses = 8;

bool has_extension(const io::Path& file, std::initializer_list<const char*> extensions) {
  return std::ranges::count(extensions, io::extension_of(file)) > 0;
}
bool is_csv(const io::Path& file) { return has_extension(file, {".csv", ".tsv"}); }
bool is_list(const io::Path& file) { return has_extension(file, {".txt", ".lst", ".list"}); }
bool is_table(const io::Path& file) { return is_csv(file) || is_list(file) || has_extension(file, {".jsonl"}); }

std::string bare_name(const io::Path& file) {
  const std::string name = file.filename();
  return squeezed(name.substr(0, name.find('.')));
}

// It may list every image, with anything but its class.
bool is_about_the_data(const io::Path& file, const Table& table) {
  static const std::regex pattern(
      ".*(?:licen[cs]e|readme|credit|attribution|copyright|checksum|md5|sha\\d+|submission|prediction|caption).*|preds?"
      "|results?");
  const std::vector<std::string>& names = table.column_names();
  const bool is_our_prediction =
      names.size() >= 3 && names[0] == "path" &&
      ((names[1] == "label" && names[2] == "score") || (names[1] == "truth" && names[2] == "prediction"));
  return is_our_prediction || std::regex_match(bare_name(file), pattern);
}

// A run's own files, Tiny ImageNet's list, which the folders take, and notes that each go with one image.
bool is_spoken_for(const io::Path& file, const std::unordered_set<std::string>& image_stems) {
  const std::string name = file.filename();
  if (name == "split.csv" || name == "metrics.csv") return std::filesystem::exists(file.parent_path() / "config.json");
  return name == "val_annotations.txt" || (is_list(file) && image_stems.contains(file.stem()));
}

bool has_two_rows(const io::Path& file) {
  const io::Bytes text = io::map_file(file);
  const size_t first_end = text.view.find_first_of("\r\n");
  return first_end != std::string_view::npos &&
         text.view.find_first_not_of("\r\n ", first_end) != std::string_view::npos;
}

// train.csv beside test.csv, or train/labels.csv beside test/labels.csv. Any other table stands alone.
std::vector<TableSet> sets_of(const io::Path& root, const Paths& tables) {
  std::vector<TableSet> sets;
  std::map<io::Path, std::vector<std::pair<Role, io::Path>>> by_folder;
  for (const io::Path& file : tables) {
    const std::optional<Role> of_folder = role_in_name(file.parent_path().filename().native());
    if (const std::optional<Role> of_name = role_in_name(file.filename().native()); of_name || of_folder) {
      by_folder[of_folder ? file.parent_path().parent_path() : file.parent_path()].emplace_back(
          of_name.value_or(of_folder.value_or(Role::kTrain)), file);
    } else {
      sets.push_back({root, file.parent_path(), {{std::nullopt, file}}});
    }
  }
  for (auto& [folder, files] : by_folder) {
    // Where a split has several, those with the plainest names go together.
    std::ranges::stable_sort(
        files, {}, [](const auto& of) { return std::pair(!is_csv(of.second), !role_of_word(bare_name(of.second))); });
    const size_t first = sets.size();
    for (const auto& [role, file] : files) {
      auto set = std::find_if(sets.begin() + static_cast<int64_t>(first), sets.end(),
                              [&](const TableSet& other) { return !other.by_role.contains(role); });
      (set != sets.end() ? *set : sets.emplace_back(root, folder)).by_role[role] = file;
    }
  }
  return sets;
}

// One proposal if the labels are clear; otherwise one for each column that could hold them.
Proposals propose_set(const TableSet& tables, const ReadOptions& options, ImageFinder& finder) {
  const io::Path first = tables.root / tables.by_role.begin()->second;
  Paths names;
  for (const auto& [role, name] : tables.by_role) names.push_back(tables.root / name);
  const Proposal common{
      "csv", names.size() == 1 ? first : tables.root / tables.folder,
      fmt::format("{}",
                  fmt::join(names | std::views::transform([](const io::Path& of) { return of.string(); }), " and "))};
  const auto with_key = [&](const std::string& key) {
    Proposal proposal = common;
    ReadOptions keyed = options;
    if (!key.empty()) keyed.given.labels_key = key;
    proposal.attempt([&] { return read_tables(tables, keyed, finder, proposal.files); });
    return proposal;
  };
  const Table table = open_table(first, options);
  const bool is_open = !table.has_labels() && table.lists_images() && options.given.labels_key.empty();
  const std::vector<std::string> keys = is_open ? table.possible_labels() : std::vector<std::string>();
  if (keys.empty() || keys == std::vector<std::string>{kOneHot}) {
    Proposal proposal = with_key(keys.empty() ? "" : kOneHot);
    proposal.is_aside = keys.empty() && !table.has_labels();
    const bool has_leading_name = bare_name(first) == "labels" || bare_name(first) == "metadata" ||
                                  role_of_word(bare_name(first)) == Role::kTrain;
    proposal.leads = is_csv(first) && has_leading_name && table.has_labels() && !table.has_bare_names() &&
                     first.parent_path() == (tables.root / tables.folder / "any").parent_path();
    return {proposal};
  }
  Proposals all;
  for (const std::string& key : keys | std::views::take(kMostGuesses)) {
    Proposal& proposal = all.emplace_back(with_key(key));
    proposal.name = fmt::format("the column {} of {}", key, common.name);
    if (all.size() == 1 && table.has_header())
      proposal.name += fmt::format(" (which has {})", fmt::join(table.column_names() | std::views::take(20), ", "));
    proposal.setting = "--set " + shell_word("labels_key=" + key);
    proposal.is_guess = true;
  }
  return all;
}

}  // namespace

Proposals propose_tables(const io::Inventory& files, const ReadOptions& options) {
  std::unordered_set<std::string> image_stems;
  if (std::ranges::count_if(files.others, is_list) > 20) {
    for (const std::string& image : files.images) image_stems.insert(io::Path(image).stem());
  }
  Proposals all;
  Paths tables;
  for (const std::string& name : files.others) {
    const io::Path file = files.root / name;
    if (!is_table(file) || is_spoken_for(file, image_stems)) continue;
    Proposal aside{.layout = "csv", .path = file, .name = file.string(), .is_aside = true};
    bool is_worth_naming = !is_list(file);
    aside.attempt([&]() -> std::optional<Catalog> {
      const Table table = open_table(file, options);
      is_worth_naming = table.lists_images() || (is_worth_naming && has_two_rows(file));
      if (table.lists_images() && !is_about_the_data(file, table)) return std::nullopt;
      if (table.has_labels())
        throw Error("by its name or its columns it holds no labels; if it does, give it as the data");
      throw Error("{}", without_labels(file, table));
    });
    if (!aside.failure) {
      tables.emplace_back(name);
    } else if (is_worth_naming) {
      all.push_back(std::move(aside));
    }
  }
  ImageFinder finder(files.root, [&] { return files.images; });
  for (const TableSet& set : sets_of(files.root, tables))
    std::ranges::move(propose_set(set, options, finder), std::back_inserter(all));
  return all;
}

Proposals propose_table_file(const io::Path& file, const ReadOptions& options) {
  if (!is_table(file) && options.given.layout != "csv") return {};
  ImageFinder finder(file.parent_path(), [&] { return io::list_images(io::folder_of(file)); });
  Proposals all = propose_set({file.parent_path(), "", {{role_in_name(file.filename().native()), file.filename()}}},
                              options, finder);
  for (Proposal& proposal : all) proposal.is_aside = false;
  return all;
}

}  // namespace flashcaps::data
