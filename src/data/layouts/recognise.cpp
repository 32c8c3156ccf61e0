// Chooses among the layouts' proposals: the one plausible reading of the files, or else an error that lists them.
#include <fmt/ranges.h>

#include <ranges>
#include <set>
#include <unordered_set>

#include "base/text.h"
#include "data/layouts/layouts.h"
#include "io/archive.h"

namespace flashcaps::data {
namespace {

namespace fs = std::filesystem;

using Contenders = std::vector<Proposal*>;

constexpr int kDeepestArchive = 4;
constexpr size_t kMostNamed = 10;

// How many images it explains.
int64_t size_of(const Proposal& proposal) {
  return proposal.catalog ? std::ssize(proposal.catalog->entries) - std::ranges::count(proposal.files, "") : 0;
}

std::vector<std::string> labels_of(const Proposal& proposal) { return proposal.catalog.value().classes(); }

bool is_folders(const Proposal& proposal) { return proposal.catalog && proposal.catalog->layout == "folders"; }

// A list of checksums or captions has a "class" for each image.
bool is_plausible(const Proposal& proposal) {
  if (size_of(proposal) == 0 || labels_of(proposal).size() < 2) return false;
  return proposal.layout != "csv" || size_of(proposal) < 10 || !proposal.catalog.value().label_separator.empty() ||
         3 * std::ssize(labels_of(proposal)) < 2 * size_of(proposal);
}

// The entries of the two that are of one file.
std::vector<std::pair<size_t, size_t>> shared_entries(const Proposal& one, const Proposal& other) {
  std::unordered_map<std::string_view, size_t> entries;
  for (size_t at = 0; at < one.files.size(); ++at) entries.emplace(one.files[at], at);
  std::vector<std::pair<size_t, size_t>> shared;
  for (size_t at = 0; at < other.files.size(); ++at) {
    if (const auto found = entries.find(other.files[at]); found != entries.end() && !found->first.empty())
      shared.emplace_back(found->second, at);
  }
  return shared;
}

// Whether they sort the images in the same way, whatever they call the classes.
bool agree(const Proposal& one, const Proposal& other) {
  const Catalog& first = one.catalog.value();
  const Catalog& second = other.catalog.value();
  if (one.files.empty() || other.files.empty()) {
    // Arrays cannot be compared with files image by image, so equal counts stand for a copy in another format.
    const auto counts = [](const Catalog& catalog) {
      std::vector<int64_t> by_label(catalog.labels.all().size());
      for (const Catalog::Entry& entry : catalog.entries) ++by_label[entry.label];
      std::ranges::sort(by_label);
      return by_label;
    };
    return one.layout != other.layout && counts(first) == counts(second);
  }
  std::set<std::pair<int32_t, int32_t>> pairs;
  const auto shared = shared_entries(one, other);
  for (const auto& [mine, theirs] : shared) pairs.emplace(first.entries[mine].label, second.entries[theirs].label);
  const auto distinct = [](const auto& labels) { return std::set(labels.begin(), labels.end()).size(); };
  return 2 * std::ssize(shared) > std::min(size_of(one), size_of(other)) &&
         distinct(std::views::keys(pairs)) == pairs.size() && distinct(std::views::values(pairs)) == pairs.size();
}

// A table that agrees with the folders may still know the patients.
void take_groups(const Proposal& table, Proposal& folders) {
  const Catalog& from = table.catalog.value();
  Catalog& to = folders.catalog.value();
  for (const auto& [mine, theirs] : shared_entries(folders, table)) {
    if (const int32_t group = from.entries[theirs].group; group >= 0)
      to.entries[mine].group = to.groups.number_of(from.groups.all()[group]);
    for (const auto& [name, ids] : from.possible_ids) {
      if (theirs < ids.of_entry.size() && ids.of_entry[theirs] >= 0)
        to.possible_ids[name].set(mine, ids.names.all()[ids.of_entry[theirs]]);
    }
  }
}

// Keeps only those that pass the test, if any does.
template <class Test>
void prefer(Contenders& contenders, const Test& test) {
  const auto passes = [&](const Proposal* proposal) { return test(*proposal); };
  if (std::ranges::any_of(contenders, passes)) std::erase_if(contenders, std::not_fn(passes));
}

// Of those that say the same, only the first stays. A table's other columns go with the one that agrees.
void drop_repeats(Contenders& contenders) {
  for (size_t at = 0; at < contenders.size(); ++at) {
    Proposal& kept = *contenders[at];
    std::set<io::Path> repeats;
    for (const Proposal* other : contenders | std::views::drop(at + 1)) {
      const bool are_siblings = kept.path == other->path && kept.layout == other->layout;
      if (are_siblings || is_folders(*other) || !agree(kept, *other)) continue;
      repeats.insert(other->path / other->layout);
      if (!is_folders(kept) || other->files.empty()) continue;
      take_groups(*other, kept);
      kept.is_guess = false;
    }
    std::erase_if(contenders, [&](const Proposal* other) {
      return other != &kept && repeats.contains(other->path / other->layout);
    });
  }
  // A table has settled which folders are the classes.
  if (std::ranges::any_of(contenders, [](const Proposal* of) { return is_folders(*of) && !of->is_guess; }))
    std::erase_if(contenders, [](const Proposal* of) { return is_folders(*of) && of->is_guess; });
}

std::string summary_of(const Proposal& proposal) {
  constexpr size_t kMostClasses = 4;
  std::vector<std::string> labels = labels_of(proposal);
  std::ranges::sort(labels, in_natural_order);
  return fmt::format("{} images of {} classes: {}{}", size_of(proposal), labels.size(),
                     fmt::join(labels | std::views::take(kMostClasses), ", "),
                     labels.size() > kMostClasses ? ", ..." : "");
}

std::string how_to_choose(const Proposal& proposal, const Proposals& all) {
  if (proposal.setting.starts_with("--")) return "pass " + proposal.setting;
  if (!proposal.setting.empty()) return fmt::format("give {} as the data", proposal.setting);
  const std::string layout = "--set layout=" + proposal.layout;
  const auto is_rival = [&](const Proposal& other) { return other.layout == proposal.layout && other.catalog; };
  if (std::ranges::count_if(all, is_rival) == 1) return "pass " + layout;
  return fmt::format("give {} as the data{}", shell_word(proposal.path.string()),
                     fs::is_directory(proposal.path) ? ", with " + layout : "");
}

// Null if none has read anything. Throws if the choice is the user's.
Proposal* choose(Proposals& all, const io::Path& data, const ReadOptions& options) {
  const LayoutHints& given = options.given;
  if (!given.layout.empty()) std::erase_if(all, [&](const Proposal& of) { return of.layout != given.layout; });
  Contenders contenders;
  for (Proposal& proposal : all) {
    if (!proposal.is_aside && (proposal.leads || proposal.catalog)) contenders.push_back(&proposal);
  }
  prefer(contenders, [&](const Proposal& of) { return of.layout == options.remembered.layout; });
  if (!given.groups_key.empty())
    prefer(contenders, [](const Proposal& of) { return of.catalog && !of.catalog->groups.all().empty(); });
  if (!(given.images_key + given.labels_key).empty())
    prefer(contenders, [](const Proposal& of) { return !is_folders(of); });
  prefer(contenders, [](const Proposal& of) { return of.leads; });
  if (options.takes_every_folder)
    prefer(contenders, [](const Proposal& of) { return is_folders(of) && is_plausible(of); });
  for (const Proposal* proposal : contenders) {
    if (proposal->failure) std::rethrow_exception(proposal->failure);
  }
  prefer(contenders, is_plausible);
  if (contenders.empty()) return nullptr;
  const int64_t most =
      std::ranges::max(contenders | std::views::transform([](const Proposal* of) { return size_of(*of); }));
  prefer(contenders, [&](const Proposal& of) { return 10 * size_of(of) >= most; });
  drop_repeats(contenders);
  if (contenders.size() == 1 && (!contenders.front()->is_guess || is_folders(*contenders.front())))
    return contenders.front();
  if (!is_plausible(*contenders.front())) return contenders.back();

  std::vector<std::string> choices;
  for (const Proposal* proposal : contenders | std::views::take(kMostNamed))
    choices.push_back(
        fmt::format("For {} ({}), {}.", proposal->name, summary_of(*proposal), how_to_choose(*proposal, all)));
  throw Error("it is not clear what the classes of {} are. {}", data.string(), fmt::join(choices, " "));
}

std::string message_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.what();
  }
}

// So that nothing which could hold labels or images is passed over in silence.
void name_the_unused(const Proposals& all, const io::Inventory& files, Proposal& chosen) {
  std::vector<std::string> notes;
  std::set<io::Path> named;
  for (const Proposal& other : all) {
    // Files that fail as arrays are weights or results, far more often than data.
    const bool could_matter = other.catalog ? !is_folders(other) || is_plausible(other) : other.layout == "csv";
    if (&other == &chosen || !could_matter || (other.is_guess && is_folders(other)) ||
        !named.insert(other.path / other.layout).second)
      continue;
    if (is_folders(other) && !chosen.files.empty() && agree(chosen, other)) continue;
    notes.push_back(other.catalog ? fmt::format("not used: {} ({}); for that, {}", other.name, summary_of(other),
                                                how_to_choose(other, all))
                                  : fmt::format("{} is not used: {}", other.name,
                                                other.is_aside && other.files.empty() ? "it gives no labels of images"
                                                                                      : message_of(other.failure)));
  }
  std::set<std::string> kinds;
  for (const std::string& name : files.others) {
    const std::optional<std::string> advice = io::conversion_advice(name);
    if ((advice || io::has_image_extension(name)) && kinds.insert(io::extension_of(name)).second)
      notes.push_back(fmt::format("{} and any like it are not used{}", (files.root / name).string(),
                                  advice ? ": it is " + *advice : ""));
  }
  if (notes.size() > kMostNamed) {
    notes[kMostNamed] = fmt::format("{} more tables or kinds of file are not used", notes.size() - kMostNamed);
    notes.resize(kMostNamed + 1);
  }
  // The folders account for every image themselves.
  if (!is_folders(chosen)) {
    const std::unordered_set<std::string_view> used(chosen.files.begin(), chosen.files.end());
    const auto is_unused = [&](const std::string& image) { return !used.contains(image) && !image.ends_with(".npy"); };
    if (const auto first = std::ranges::find_if(files.images, is_unused); first != files.images.end())
      notes.push_back(fmt::format("{} images, such as {}, are not in {}; left out",
                                  std::ranges::count_if(files.images, is_unused), *first, chosen.name));
  }
  std::ranges::move(notes, std::back_inserter(chosen.catalog.value().warnings));
}

Proposals propose_all(const io::Inventory& files, const ReadOptions& options) {
  Proposals all;
  for (const auto propose : {propose_folders, propose_arrays, propose_tables})
    std::ranges::move(propose(files, options), std::back_inserter(all));
  // Of proposals that agree the first is taken: the folders, then the nearest to the top, then the one with splits.
  std::ranges::stable_sort(all, {}, [](const Proposal& of) {
    const bool is_folder = fs::is_directory(of.path);
    return std::tuple(!is_folders(of),
                      std::ranges::count((is_folder ? of.path / "any" : of.path).lexically_normal().native(), '/'),
                      !is_folder);
  });
  return all;
}

// The likeliest reason why nothing, or only a folder with one class, was found.
void throw_any_failure(const Proposals& all, const io::Inventory& files) {
  const bool has_pictures = !files.images.empty() && !files.images.front().ends_with(".npy");
  for (const Proposal& proposal : all | std::views::reverse) {
    const bool could_be_the_data = proposal.layout == "csv" || proposal.layout == "folders" || !has_pictures;
    if (proposal.failure && !proposal.is_aside && could_be_the_data) std::rethrow_exception(proposal.failure);
  }
}

[[noreturn]] void throw_nothing_found(const io::Path& path, const Proposals& all, const io::Inventory& files,
                                      const ReadOptions& options) {
  for (const std::string& name : files.others) {
    if (const auto advice = io::conversion_advice(name)) throw Error("{} is {}", (files.root / name).string(), *advice);
  }
  const auto table = std::ranges::find_if(all, [](const Proposal& of) { return of.failure && of.layout == "csv"; });
  if (table != all.end() && files.images.empty()) std::rethrow_exception(table->failure);
  if (!options.given.layout.empty())
    throw Error("found nothing in {} for layout={}", path.string(), options.given.layout);
  if (!files.images.empty()) {
    throw MissingLabels("{} has images but no labels: {}", path.string(),
                        table != all.end()
                            ? message_of(table->failure)
                            : "put them in a folder for each class, or list their paths and labels in labels.csv");
  }
  throw Error(
      "found no data set in {}: expected class folders of images, a table, arrays (npz, npy, mat, HDF5, pickle), IDX "
      "or CIFAR files, or a zip or tar of those",
      path.string());
}

Catalog recognise(const io::Path& path, const ReadOptions& options, int depth) {
  const bool is_folder = fs::is_directory(path);
  const io::Inventory files =
      is_folder ? io::take_inventory(path) : io::Inventory{path.parent_path(), {}, {path.filename()}};
  Proposals all = is_folder ? propose_all(files, options) : propose_table_file(path, options);
  if (!is_folder && all.empty()) all = propose_array_file(path, options);
  if (!is_folder && all.empty() && !io::conversion_advice(path.native()) && depth < kDeepestArchive &&
      io::is_archive(path))
    return recognise(io::unpacked(path), options, depth + 1);

  Proposal* chosen = choose(all, path, options);
  if (chosen == nullptr || (is_folders(*chosen) && !is_plausible(*chosen))) throw_any_failure(all, files);
  if (chosen != nullptr) {
    name_the_unused(all, files, *chosen);
    return std::move(chosen->catalog.value());
  }
  const auto is_archive = [](const std::string& name) {
    return std::ranges::count(std::array{".zip", ".tar", ".tgz"}, io::extension_of(name)) > 0;
  };
  if (is_folder && std::ranges::count_if(files.others, is_archive) == 1)
    return recognise(path / *std::ranges::find_if(files.others, is_archive), options, depth);
  throw_nothing_found(path, all, files, options);
}

}  // namespace

void Proposal::attempt(const std::function<std::optional<Catalog>()>& read) {
  try {
    catalog = read();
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
