// Chooses among the layouts' guesses: the one that stands after the checks, or else an error that names the way to
// each.
#include <fmt/ranges.h>

#include <ranges>
#include <unordered_set>

#include "base/text.h"
#include "data/checks/checks.h"
#include "data/layouts/layouts.h"
#include "data/layouts/verdicts.h"
#include "data/path_pattern.h"
#include "io/archive.h"

namespace flashcaps::data {
namespace {

using Standing = Guess::Standing;
using Contenders = std::vector<Guess*>;

// What two guesses say of the files that both have.
class Overlap {
 public:
  Overlap(const Guess& one, const Guess& other) : one_(one.catalog), other_(other.catalog) {
    std::unordered_map<std::string, const Catalog::Entry*> entries(one_.entries.size());
    for (const Catalog::Entry& entry : one_.entries) entries.emplace(one_.file_of(entry), &entry);
    entries.erase("");
    for (const Catalog::Entry& entry : other_.entries) {
      if (const auto found = entries.find(other_.file_of(entry)); found != entries.end())
        shared_.emplace_back(found->second, &entry);
    }
  }

  int64_t size() const { return std::ssize(shared_); }
  bool has_any_in(Role split) const {
    return std::ranges::count(std::views::values(shared_), split, &Catalog::Entry::role) > 0;
  }

  // Whether they sort the images in the same way, whatever they call the classes.
  bool agrees() const {
    if (one_.entries.empty() || other_.entries.empty()) return false;
    if (one_.file_of(one_.entries[0]).empty() || other_.file_of(other_.entries[0]).empty()) {
      // Arrays cannot be compared with files image by image, so equal counts stand for a copy in another format.
      return one_.reading.layout != other_.reading.layout &&
             std::ranges::is_permutation(one_.label_counts(), other_.label_counts());
    }
    std::set<std::pair<int32_t, int32_t>> pairs;
    for (const auto& [mine, theirs] : shared_) {
      if (!other_.labels.all()[theirs->label].empty()) pairs.emplace(mine->label, theirs->label);
    }
    const auto distinct = [](const auto& labels) { return std::set(labels.begin(), labels.end()).size(); };
    return !pairs.empty() && 2 * size() > std::min(one_.size(), other_.size()) &&
           distinct(std::views::keys(pairs)) == pairs.size() && distinct(std::views::values(pairs)) == pairs.size();
  }

 private:
  const Catalog& one_;
  const Catalog& other_;
  std::vector<std::pair<const Catalog::Entry*, const Catalog::Entry*>> shared_;
};

bool are_of_one_table(const Guess& one, const Guess& other) {
  return one.path == other.path && !one.settings.empty() && !other.settings.empty();
}

bool gives_splits(const std::vector<Reading::Part>& tables) {
  return !tables.empty() && (!tables[0].split_marks.empty() || (tables.size() > 1 && tables[0].split));
}

class Contest {
 public:
  Contest(Guesses& all, const io::Path& data, DataFiles& files, const ReadOptions& options)
      : all_(all), data_(data), files_(files), options_(options) {}

  // Null if no guess has read anything. Throws if the choice is the user's.
  Guess* make() {
    find_contenders();
    for (Guess* guess : contenders_) guess->refutation = guess->failure ? "" : refute_classes(guess->catalog, options_);
    drop_refuted();
    merge_repeats();
    if (contenders_.empty()) return nullptr;
    Guess& first = *contenders_.front();
    if (std::ranges::all_of(contenders_, [](const Guess* of) { return of->failure != nullptr; }))
      std::rethrow_exception(first.failure);
    const bool is_settled =
        contenders_.size() == 1 && (first.standing != Standing::kPossible || first.has_class_folders());
    if (!is_settled && (is_plausible(first) || first.standing == Standing::kPossible))
      throw unclear(data_, contenders_);
    first.catalog.way_to_confirm = how_to_confirm(first, data_);
    reject_if_refuted(first.refutation, data_, options_, first.catalog);
    join_splits(first);
    if (is_changed_) {
      first.catalog = {.reading = first.catalog.reading,
                       .warnings = first.catalog.warnings,
                       .way_to_confirm = first.catalog.way_to_confirm};
      read_files(files_, options_, first.catalog);
    }
    return &first;
  }

 private:
  // What the user says comes first, then the data's own list of labels, then whatever gives plausible classes.
  auto rank_of(const Guess& guess) const {
    const LayoutHints& given = options_.given;
    const bool is_literal = options_.takes_every_folder && guess.has_class_folders() && is_plausible(guess);
    return std::tuple(guess.catalog.reading.layout == options_.remembered.layout,
                      !given.groups_key.empty() && !guess.catalog.groups.all().empty(),
                      !(given.images_key + given.labels_key).empty() && !guess.has_class_folders(),
                      guess.standing == Standing::kLeading, is_literal,
                      is_plausible(guess) || (guess.failure && guess.catalog.reading.layout == "csv"));
  }

  // One that failed takes part with all the rows that it has, so that it never hands over to a worse one.
  void find_contenders() {
    for (Guess& guess : all_) {
      const bool has_a_claim = guess.failure ? guess.catalog.reading.layout == "csv" || guess.catalog.size() > 0
                                             : !guess.catalog.entries.empty();
      if (guess.standing != Standing::kAside && has_a_claim) contenders_.push_back(&guess);
    }
    if (contenders_.empty()) return;
    const auto best =
        std::ranges::max(contenders_ | std::views::transform([&](const Guess* of) { return rank_of(*of); }));
    std::erase_if(contenders_, [&](const Guess* of) { return rank_of(*of) != best; });
    const int64_t most =
        std::ranges::max(contenders_ | std::views::transform([](const Guess* of) { return of->catalog.size(); }));
    std::erase_if(contenders_, [&](const Guess* of) {
      return 10 * of->catalog.size() < most && !of->catalog.reading.parts.empty();
    });
  }

  // Folders and mere candidates make way for a table that stands. A table that names its labels does not.
  void drop_refuted() {
    int64_t most_standing = 0;
    for (const Guess* guess : contenders_) {
      if (guess->refutation.empty() && !guess->has_class_folders())
        most_standing = std::max(most_standing, guess->catalog.size());
    }
    const bool do_folders_stand = std::ranges::any_of(
        contenders_, [](const Guess* of) { return of->has_class_folders() && of->refutation.empty(); });
    std::erase_if(contenders_, [&](const Guess* of) {
      const bool is_outdone = 2 * most_standing >= of->catalog.size();
      return !of->refutation.empty() &&
             (of->has_class_folders() ? is_outdone
                                      : of->standing == Standing::kPossible && (is_outdone || do_folders_stand));
    });
  }

  // Its other columns go with it.
  void mark_as_merged(const Guess& table) {
    for (Guess& other : all_) other.is_merged |= &other == &table || are_of_one_table(other, table);
    std::erase_if(contenders_, [](const Guess* of) { return of->is_merged; });
  }

  // Class folders take a split that they lack from a table with their classes, as a flat test folder has.
  void take_further_splits(Guess& folders) {
    std::vector<Reading::Part>& own = folders.catalog.reading.parts;
    if (!folders.has_class_folders() || folders.failure || !own[0].split || options_.repeats_a_run) return;
    const auto is_lacking = [&](const Reading::Part& part) {
      return !part.table.empty() && part.split && std::ranges::count(own, part.split, &Reading::Part::split) == 0;
    };
    for (const Guess& table : all_) {
      const std::vector<Reading::Part>& parts = table.catalog.reading.parts;
      if (table.failure || table.is_merged || std::ranges::none_of(parts, is_lacking) || !is_plausible(table) ||
          std::ranges::count(match_labels(table.catalog.classes(), folders.catalog.classes()), -1) > 0)
        continue;
      const Overlap overlap(folders, table);
      if (overlap.size() > 0 && !overlap.agrees()) continue;
      for (const Reading::Part& part : parts) {
        if (!is_lacking(part) || overlap.has_any_in(part.split.value_or(Role::kTrain))) continue;
        own.push_back(part);
        is_changed_ = true;
      }
      if (overlap.size() == 0) mark_as_merged(table);
    }
  }

  // Of those that say the same, only the first stays, and takes the others' splits and groups.
  void merge_repeats() {
    for (size_t at = 0; at < contenders_.size(); ++at) {
      Guess& kept = *contenders_[at];
      take_further_splits(kept);
      for (Guess* other : Contenders(contenders_.begin() + static_cast<int64_t>(at) + 1, contenders_.end())) {
        if (kept.failure || other->is_merged || other->has_class_folders() || are_of_one_table(kept, *other)) continue;
        const Overlap overlap(kept, *other);
        if (!overlap.agrees()) continue;
        // Its groups must not be lost to a faulty row.
        const bool is_faulty = other->catalog.faulty_rows > 0;
        if (is_faulty && !other->catalog.groups.all().empty()) std::rethrow_exception(other->failure);
        if (!is_faulty && overlap.size() > 0) add_side_tables(*other, kept.catalog.reading);
        if (kept.has_class_folders()) kept.standing = Standing::kLikely;
        mark_as_merged(*other);
        other->is_merged = overlap.size() > 0;  // A copy in another format is still named as unused.
      }
    }
    // A table has settled which folders are the classes.
    if (std::ranges::any_of(
            contenders_, [](const Guess* of) { return of->has_class_folders() && of->standing == Standing::kLikely; }))
      std::erase_if(contenders_,
                    [](const Guess* of) { return of->has_class_folders() && of->standing == Standing::kPossible; });
  }

  void add_side_tables(const Guess& table, Reading& reading) {
    const bool takes_splits =
        (table.catalog.has_several_splits() || table.standing == Standing::kAside) && !options_.repeats_a_run;
    for (Reading::Part part : table.catalog.reading.parts) {
      if (!takes_splits) {
        part.split.reset();
        part.split_marks.clear();
      }
      reading.side_tables.push_back(std::move(part));
    }
    is_changed_ = true;
  }

  // Any other table gives the splits, if it is the only one that divides nearly all the images or lists some held-out
  // ones. The owner's split is not lost to a faulty row.
  void join_splits(Guess& chosen) {
    if (chosen.catalog.has_several_splits() || gives_splits(chosen.catalog.reading.side_tables) ||
        options_.repeats_a_run)
      return;
    std::map<std::string, Guess*> tables;
    const Guess* faulty = nullptr;
    for (Guess& table : all_) {
      const Catalog& rows = table.catalog;
      const bool lists_held_out = table.standing == Standing::kAside && rows.reading.parts.size() == 1 &&
                                  rows.reading.parts[0].split > Role::kTrain;
      if (&table == &chosen || rows.reading.layout != "csv" || !(gives_splits(rows.reading.parts) || lists_held_out))
        continue;
      const int64_t shared = Overlap(chosen, table).size();
      if (lists_held_out && shared > 0 && shared == std::ssize(rows.entries) && 2 * shared < chosen.catalog.size())
        tables.emplace(rows.reading.parts[0].table, &table);
      if (rows.faulty_rows > 0 && !lists_held_out) faulty = &table;
      if (rows.faulty_rows == 0 && rows.has_several_splits() && 10 * shared >= 9 * chosen.catalog.size())
        tables.emplace(rows.reading.parts[0].table, &table);
    }
    if (tables.empty() && faulty != nullptr && !options_.is_confirmed()) std::rethrow_exception(faulty->failure);
    if (tables.size() != 1) return;
    Guess& table = *tables.begin()->second;
    add_side_tables(table, chosen.catalog.reading);
    table.is_merged |= table.standing == Standing::kAside;
    for (Reading::Part& part : chosen.catalog.reading.parts) part.split.reset();
  }

  Guesses& all_;
  const io::Path& data_;
  DataFiles& files_;
  const ReadOptions& options_;
  Contenders contenders_;
  bool is_changed_ = false;  // Whether a reading has grown since it was read.
};

Guesses guess_all(DataFiles& files, const ReadOptions& options) {
  if (!options.given.label_pattern.empty()) return guess_patterns(files, options, options.given.label_pattern);
  if (options.given.labels_key.empty() && fits_most(options.remembered.label_pattern, files.images())) {
    Guesses named = guess_patterns(files, options, options.remembered.label_pattern);
    const std::vector<int64_t> known = match_labels(named[0].catalog.classes(), options.model_classes);
    if (std::ranges::count(known, -1) < std::ssize(known)) return named;
  }
  Guesses all = guess_folders(files, options);
  std::ranges::move(guess_arrays(files, options), std::back_inserter(all));
  std::ranges::move(guess_tables(files, options), std::back_inserter(all));
  // Of guesses that agree the first is taken: the folders, then the nearest to the top, then the one with splits.
  std::ranges::stable_sort(all, {}, [](const Guess& of) {
    const bool is_folder = std::filesystem::is_directory(of.path);
    return std::tuple(!of.has_class_folders(),
                      std::ranges::count((is_folder ? of.path / "any" : of.path).lexically_normal().native(), '/'),
                      !is_folder);
  });
  return all;
}

// Beside the folders that the user names, tables may still give the splits.
void keep_to_layout(const std::string& layout, Guesses& all) {
  std::erase_if(all, [&](Guess& guess) {
    const std::string& own = guess.catalog.reading.layout;
    const bool is_beside_folders = own == "csv" && layout.ends_with("folders");
    if (is_beside_folders) guess.standing = Standing::kAside;
    return own != layout && !is_beside_folders && !(guess.failure && own == "folders" && layout == "subfolders");
  });
}

Catalog recognise(const io::Path& path, const ReadOptions& options, int depth) {
  constexpr int kDeepestArchive = 4;
  const bool is_folder = std::filesystem::is_directory(path);
  DataFiles files(is_folder ? path : path.parent_path(), options);
  Guesses all = is_folder ? guess_all(files, options) : guess_table_file(path, files, options);
  if (!is_folder && all.empty()) all = guess_array_file(path, options);
  if (!is_folder && all.empty() && !io::conversion_advice(path.native()) && depth < kDeepestArchive &&
      io::is_archive(path))
    return recognise(io::unpacked(path), options, depth + 1);
  if (!options.given.layout.empty()) keep_to_layout(options.given.layout, all);

  Guess* chosen = nullptr;
  try {
    chosen = Contest(all, path, files, options).make();
  } catch (const Refuted& error) {
    throw Error("{}{}", error.what(), is_folder && !files.masks().kinds.empty() ? other_job(files) : "");
  }
  const bool has_one_folder = chosen != nullptr && chosen->has_class_folders() && !is_plausible(*chosen);
  if (chosen == nullptr || has_one_folder)
    throw_any_failure(all, is_folder && !files.images().empty() && !files.images().front().ends_with(".npy"));
  if (has_one_folder && !options.is_confirmed() && options.model_classes.empty() &&
      !patterns_to_offer(path, files, options).empty())
    chosen = nullptr;
  if (chosen != nullptr) {
    if (is_folder) name_the_unused(all, files, *chosen);
    return std::move(chosen->catalog);
  }
  const auto is_archive = [](const std::string& name) {
    return std::ranges::count(std::array{".zip", ".tar", ".tgz"}, io::extension_of(name)) > 0;
  };
  if (is_folder && std::ranges::count_if(files.others(), is_archive) == 1)
    return recognise(path / *std::ranges::find_if(files.others(), is_archive), options, depth);
  throw_nothing_found(path, all, files, options);
}

}  // namespace

void Guess::attempt(const std::function<void()>& read) {
  try {
    read();
  } catch (const Error&) {
    failure = std::current_exception();
  }
}

Catalog read_layout(const io::Path& path, const ReadOptions& options) {
  Catalog catalog = recognise(path, options, 0);
  if (options.given.groups_key.empty() || !catalog.groups.all().empty()) return catalog;
  throw Error("found no column or array {:?} for the groups in {}", options.given.groups_key, path.string());
}

}  // namespace flashcaps::data
