// Which tables belong together, and what each set of them could mean.
#include <fmt/ranges.h>

#include <ranges>
#include <regex>
#include <unordered_set>

#include "base/text.h"
#include "data/layouts/columns.h"
#include "data/layouts/layouts.h"

namespace flashcaps::data {
namespace {

// The tables of one data set: a single one, or one for each split.
struct TableSet {
  io::Path folder;  // The images' names start here.
  std::map<std::optional<Role>, io::Path> by_role;
};

bool has_extension(const io::Path& file, std::initializer_list<const char*> extensions) {
  return std::ranges::count(extensions, io::extension_of(file)) > 0;
}
bool is_csv(const io::Path& file) { return has_extension(file, {".csv", ".tsv"}); }
// Most such files are something else than a table.
bool is_list(const io::Path& file) { return has_extension(file, {".txt", ".lst", ".list", ".json"}); }
bool is_table(const io::Path& file) { return is_csv(file) || is_list(file) || has_extension(file, {".jsonl"}); }

std::string bare_name(const io::Path& file) {
  const std::string name = file.filename();
  return squeezed(name.substr(0, name.find('.')));
}

bool has_leading_name(const io::Path& file) {
  return bare_name(file) == "labels" || bare_name(file) == "metadata" || role_of_word(bare_name(file)) == Role::kTrain;
}

// "train_test_split.txt" is of no one split.
std::optional<Role> role_of_table(const io::Path& file) {
  const std::string name = bare_name(file);
  const bool names_several = is_named_for_splits(file) && !role_of_word(name);
  return names_several ? std::nullopt : role_in_name(file.filename().native());
}

// These two may list every image, with anything but its class.
bool is_named_as_a_note(const io::Path& file) {
  static const std::regex pattern(
      ".*(?:licen[cs]e|readme|credit|attribution|copyright|checksum|md5|sha\\d+|submission|prediction|caption).*|preds?"
      "|results?");
  return std::regex_match(bare_name(file), pattern);
}
bool is_our_prediction(const Table& table) {
  const std::vector<std::string>& names = table.columns();
  return names.size() >= 3 && names[0] == "path" &&
         ((names[1] == "label" && names[2] == "score") || (names[1] == "truth" && names[2] == "prediction"));
}

// A run's own files, and notes that each go with one image.
bool is_spoken_for(const io::Path& file, const std::unordered_set<std::string>& image_stems) {
  const bool is_of_a_run =
      file.filename() == "split.csv" || file.filename() == "metrics.csv" || file.extension() == ".json";
  return (is_of_a_run && std::filesystem::exists(file.parent_path() / "config.json")) ||
         (is_list(file) && image_stems.contains(file.stem()));
}

// The start of a file, which tells a table from a note without reading a large one.
std::string start_of(const io::Path& file) { return std::string(io::map_file(file).view.substr(0, 1 << 16)); }

bool has_two_rows(const io::Path& file) { return trimmed(start_of(file)).find_first_of("\r\n") != std::string::npos; }

// train.csv beside test.csv, or train/labels.csv beside test/labels.csv. Any other table stands alone.
std::vector<TableSet> sets_of(const Paths& tables) {
  std::vector<TableSet> sets;
  std::map<io::Path, std::vector<std::pair<Role, io::Path>>> by_folder;
  for (const io::Path& file : tables) {
    const std::optional<Role> of_folder = role_in_name(file.parent_path().filename().native());
    const std::optional<Role> of_name = role_of_table(file);
    if (of_name || of_folder) {
      by_folder[of_folder ? file.parent_path().parent_path() : file.parent_path()].emplace_back(
          of_name.value_or(of_folder.value_or(Role::kTrain)), file);
    } else {
      sets.push_back({file.parent_path(), {{std::nullopt, file}}});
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
      (set != sets.end() ? *set : sets.emplace_back(folder)).by_role[role] = file;
    }
  }
  return sets;
}

// For a table of splits: "images.txt" beside it, if that gives each image a number.
std::string numbering_for(const io::Path& file, DataFiles& files) {
  const io::Path other = file.parent_path() / "images.txt";
  if (!is_named_for_splits(file) || !std::filesystem::exists(files.root() / other)) return "";
  return files.table(other).columns().size() == 2 ? other : "";
}

Error without_labels(const Table& table) {
  constexpr size_t kMostListed = 12;
  const std::vector<std::string>& names = table.columns();
  return Error(
      "found no rows with a label and a path or pixels in {}{}; call the columns label and path, or name them with "
      "--set labels_key=COLUMN --set images_key=COLUMN",
      table.name(),
      names.size() < 2 ? ""
                       : fmt::format(", whose columns are {}{}", fmt::join(names | std::views::take(kMostListed), ", "),
                                     names.size() > kMostListed ? " and more" : ""));
}

// With an empty key, the tables are read for their splits and groups, and that ends in a failure.
void read_set(const TableSet& tables, const std::vector<Columns>& columns, const std::string& key, DataFiles& files,
              const ReadOptions& options, Catalog& catalog) {
  Reading& reading = catalog.reading;
  const bool needs_labels = reading.label_pattern.empty();
  for (size_t at = 0; const auto& [role, name] : tables.by_role) {
    Reading::Part part = columns[at++].part(key);
    part.table = name;
    part.numbering = numbering_for(name, files);
    part.split = role;
    const bool lacks_labels = part.labels.empty() && needs_labels && !(key.empty() && part.pixels.empty());
    if (lacks_labels && role == Role::kTest && at > 1) {
      catalog.warnings.push_back(fmt::format("{} has no labels; left out", (files.root() / name).string()));
      continue;
    }
    if (lacks_labels || !columns[at - 1].lists_images()) throw without_labels(files.table(name, part.numbering));
    reading.parts.push_back(std::move(part));
  }
  for (const std::string& column : key == kOneHot ? columns.front().other_flags() : std::vector<std::string>())
    catalog.warnings.push_back(fmt::format("the 0/1 column {:?} is left out; rename it if it is a label", column));
  read_files(files, options, catalog);
  if (key.empty() && needs_labels)
    throw without_labels(files.table(reading.parts[0].table, reading.parts[0].numbering));
}

// One guess if the labels are clear; otherwise one for each column that could hold them.
Guesses guess_set(const TableSet& tables, DataFiles& files, const ReadOptions& options,
                  const std::string& label_pattern) {
  constexpr size_t kMostKeys = 8;
  std::vector<std::string> names;
  std::vector<Columns> columns;
  for (const io::Path& name : std::views::values(tables.by_role)) {
    names.push_back(files.root() / name);
    columns.emplace_back(files.table(name, numbering_for(name, files)), options);
  }
  const io::Path first = tables.by_role.begin()->second;
  std::vector<std::string> keys = label_pattern.empty() ? columns.front().label_keys() : std::vector<std::string>();
  keys.resize(std::clamp<size_t>(keys.size(), 1, kMostKeys));
  Guesses all;
  for (const std::string& key : keys) {
    Guess& guess = all.emplace_back(fmt::format("{}", fmt::join(names, " and ")),
                                    files.root() / (names.size() == 1 ? first : tables.folder));
    guess.catalog.reading = {.layout = "csv", .folder = tables.folder, .label_pattern = label_pattern};
    guess.attempt([&] { read_set(tables, columns, key, files, options, guess.catalog); });
    if (key.empty()) {
      guess.standing = Guess::Standing::kAside;
    } else if (!columns.front().has_certain_labels()) {
      guess.standing = Guess::Standing::kPossible;
      guess.name = fmt::format("the {} of {}", key == kOneHot ? "0/1 columns" : "column " + key, guess.name);
      guess.settings = "--set " + shell_word("labels_key=" + key);
    } else if (is_csv(first) && has_leading_name(first) && key != kOneHot && !columns.front().has_bare_names() &&
               first.parent_path() == tables.folder) {
      guess.standing = Guess::Standing::kLeading;
    }
  }
  if (const Table& table = files.table(first); !all.front().settings.empty() && table.has_header())
    all.front().name += fmt::format(" (which has {})", fmt::join(table.columns() | std::views::take(20), ", "));
  return all;
}

// The only table is chosen by the layout, and one of several by giving it as the data.
void set_paths(Guesses& all, const io::Path& root) {
  std::map<io::Path, std::set<std::string>> by_path;  // The first table of each set.
  auto labelled = all | std::views::filter([](const Guess& of) {
                    return of.standing != Guess::Standing::kAside && !of.catalog.reading.parts.empty();
                  });
  for (const Guess& guess : labelled) by_path[guess.path].insert(guess.catalog.reading.parts[0].table);
  for (Guess& guess : labelled) {
    const bool shares_its_folder = by_path[guess.path].size() > 1;
    if (shares_its_folder || by_path.size() == 1)
      guess.path = shares_its_folder ? root / guess.catalog.reading.parts[0].table : root;
  }
}

}  // namespace

Guesses guess_tables(DataFiles& files, const ReadOptions& options) {
  std::unordered_set<std::string> image_stems;
  if (std::ranges::count_if(files.others(), is_list) > 20) {
    for (const std::string& image : files.images()) image_stems.insert(io::Path(image).stem());
  }
  Guesses all;
  Paths tables;
  for (const std::string& name : files.others()) {
    const io::Path file = files.root() / name;
    if (!is_table(file) || is_spoken_for(file, image_stems)) continue;
    Guess aside{.name = file, .path = file, .standing = Guess::Standing::kAside, .catalog = {.reading = {"csv"}}};
    bool is_worth_naming = !is_list(file);
    aside.attempt([&] {
      // One that cannot even be opened may still be the list of labels.
      static const std::regex image_name(R"(\.(?:png|jpe?g|tiff?|bmp)\b)", std::regex::icase);
      const bool has_a_place = has_leading_name(file) || role_of_table(file);
      is_worth_naming |= std::regex_search(start_of(file), image_name);
      if (std::regex_search(start_of(file), image_name) && (has_a_place || !is_list(file)) &&
          !is_named_as_a_note(file) && options.given.groups_key.empty())
        aside.standing = has_a_place ? Guess::Standing::kLeading : Guess::Standing::kLikely;
      const Table& table = files.table(name, numbering_for(name, files));
      const Columns columns(table, options);
      aside.standing = Guess::Standing::kAside;
      is_worth_naming = columns.lists_images() || (!is_list(file) && (has_leading_name(file) || has_two_rows(file)));
      if (!columns.lists_images()) throw without_labels(table);
      if (is_named_as_a_note(file) || is_our_prediction(table))
        throw Error("by its name or its columns it holds no labels; if it does, give it as the data");
      tables.emplace_back(name);
    });
    if (aside.failure && is_worth_naming) all.push_back(std::move(aside));
  }
  for (const TableSet& set : sets_of(tables))
    std::ranges::move(guess_set(set, files, options, ""), std::back_inserter(all));
  set_paths(all, files.root());
  return all;
}

Guesses guess_table_file(const io::Path& file, DataFiles& files, const ReadOptions& options) {
  if (!is_table(file) && options.given.layout != "csv") return {};
  const TableSet alone{"", {{role_of_table(file), file.filename()}}};
  Guesses all = guess_set(alone, files, options, options.given.label_pattern);
  if (all.front().standing == Guess::Standing::kAside) all.front().standing = Guess::Standing::kLeading;
  return all;
}

}  // namespace flashcaps::data
