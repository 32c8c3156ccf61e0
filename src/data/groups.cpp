#include "data/groups.h"

#include <set>

#include "base/text.h"
#include "data/id_names.h"
#include "data/path_pattern.h"

namespace flashcaps::data {
namespace {

// Fewer are more likely kinds of image, such as views or sexes, and could not be split by fractions anyway.
constexpr size_t kLeastGroups = 10;
constexpr size_t kDeepestSubfolder = 3;

// The likeliest first.
enum class Evidence : uint8_t { kNamesSubjects, kSubfolder, kNamesIds, kValues };

// "HAM_0118" and hashes, but not "45y" or "640x480".
bool looks_like_id(const std::string& value) {
  const auto is_letter = [](unsigned char letter) { return std::isalpha(letter) != 0; };
  return has_digit(value) && (is_letter(value[0]) || (value.size() >= 12 && std::ranges::any_of(value, is_letter)));
}

// How many different pairs of an id and something else there are, and how many of that something.
template <class Other>
std::pair<size_t, size_t> count_pairs(const Catalog& catalog, const Catalog::Ids& ids, Other Catalog::Entry::* other) {
  std::set<std::pair<int32_t, Other>> pairs;
  std::set<Other> others;
  for (size_t entry = 0; entry < ids.of_entry.size(); ++entry) {
    if (ids.of_entry[entry] < 0) continue;
    pairs.emplace(ids.of_entry[entry], catalog.entries[entry].*other);
    others.insert(catalog.entries[entry].*other);
  }
  return {pairs.size(), others.size()};
}

bool could_be_groups(const Catalog& catalog, const Catalog::Ids& ids, Evidence evidence) {
  const std::vector<std::string>& values = ids.names.all();
  if (values.size() < kLeastGroups) return false;
  // Row numbers start again in each split, so an id must repeat within one to count.
  const size_t distinct =
      evidence == Evidence::kNamesSubjects ? values.size() : count_pairs(catalog, ids, &Catalog::Entry::role).first;
  if (std::cmp_equal(distinct, std::ranges::count_if(ids.of_entry, [](int32_t id) { return id >= 0; }))) return false;
  const auto [pairs, labels] = count_pairs(catalog, ids, &Catalog::Entry::label);
  if (pairs == labels) return false;  // The label under another name.
  // Words that each keep to one class would give that class away, whatever they mean.
  return evidence != Evidence::kValues || pairs == values.size() || std::ranges::all_of(values, looks_like_id);
}

// The folders of a path from below its class's on, or else from one that is named for a subject.
std::vector<std::string> subfolders_of(const std::string& path, const std::string& label) {
  std::vector<std::string> folders;
  for (size_t start = 0, end = 0; (end = path.find('/', start)) != std::string::npos; start = end + 1)
    folders.push_back(path.substr(start, end - start));
  const auto of_class = std::ranges::find(folders, label, comparable);
  return {of_class != folders.end() ? of_class + 1 : std::ranges::find_if(folders, is_numbered_subject), folders.end()};
}

// One for each depth. A name means one subject in whichever class it comes, unless each class numbers its own few.
std::vector<Catalog::Ids> subfolder_ids(const Catalog& catalog) {
  std::vector<Catalog::Ids> by_depth(kDeepestSubfolder);
  for (size_t at = 0; at < catalog.entries.size(); ++at) {
    const Catalog::Entry& entry = catalog.entries[at];
    const std::vector<std::string> folders =
        subfolders_of(catalog.sources[entry.source].name(entry.index), catalog.labels.all()[entry.label]);
    for (size_t depth = 0; depth < std::min(folders.size(), kDeepestSubfolder); ++depth)
      by_depth[depth].set(at, folders[depth]);
  }
  for (Catalog::Ids& ids : by_depth) {
    const std::vector<std::string>& names = ids.names.all();
    if (names.size() >= kLeastGroups || !std::ranges::all_of(names, has_digit)) continue;
    Catalog::Ids within_class;
    for (size_t at = 0; at < ids.of_entry.size(); ++at) {
      if (ids.of_entry[at] >= 0)
        within_class.set(at, catalog.labels.all()[catalog.entries[at].label] + '/' + names[ids.of_entry[at]]);
    }
    ids = std::move(within_class);
  }
  return by_depth;
}

}  // namespace

void apply_group_pattern(Catalog& catalog, const ReadOptions& options) {
  const bool is_given = !options.given.group_pattern.empty();
  const std::string& text = is_given ? options.given.group_pattern : options.remembered.group_pattern;
  if (text.empty() || (!is_given && !options.given.groups_key.empty())) return;
  std::vector<std::string> paths(catalog.entries.size());
  std::ranges::transform(catalog.entries, paths.begin(), [&](const auto& entry) { return catalog.file_of(entry); });
  if (!is_given && !fits_most(text, paths)) return;
  const PathPattern pattern(text, "group_pattern");
  catalog.groups = {};
  catalog.reading.group_pattern = text;
  for (size_t at = 0; at < paths.size(); ++at) {
    Catalog::Entry& entry = catalog.entries[at];
    const std::string group = pattern.find_in(paths[at]);
    // An image without a group could land on the other side from its fellows.
    if (group.empty() && is_given)
      throw Error("group_pattern finds no group in {}", paths[at].empty() ? "arrays, which have no paths" : paths[at]);
    entry.group = group.empty() ? -1 : catalog.groups.number_of(group);
  }
}

void infer_groups(Catalog& catalog) {
  if (catalog.labels.all().empty()) return;
  // Of patients and their lesions, the patients are fewer, and keep the lesions whole too.
  std::optional<std::pair<Evidence, size_t>> best;
  const auto consider = [&](const Catalog::Ids& ids, Evidence evidence, const std::string& origin) {
    const std::pair rank{evidence, ids.names.all().size()};
    if ((best && *best <= rank) || !could_be_groups(catalog, ids, evidence)) return;
    best = rank;
    catalog.groups = ids.names;
    catalog.groups_inferred_from = origin;
    for (size_t at = 0; at < catalog.entries.size(); ++at)
      catalog.entries[at].group = at < ids.of_entry.size() ? ids.of_entry[at] : -1;
  };
  for (const auto& [name, ids] : catalog.possible_ids) {
    if (name == Catalog::kChecksums) continue;
    if (name == Catalog::kOuterFolders) {
      consider(ids, Evidence::kSubfolder, "the folders above the classes");
      continue;
    }
    consider(ids,
             names_subjects(name) ? Evidence::kNamesSubjects
             : names_ids(name)    ? Evidence::kNamesIds
                                  : Evidence::kValues,
             fmt::format("{:?}", name));
  }
  for (const Catalog::Ids& ids : subfolder_ids(catalog)) consider(ids, Evidence::kSubfolder, "the subfolders");
}

}  // namespace flashcaps::data
