#include "data/dataset.h"

#include <ATen/ATen.h>

#include <numeric>
#include <set>

#include "base/hash.h"
#include "data/checks/checks.h"
#include "data/copies.h"
#include "data/groups.h"
#include "data/known.h"
#include "data/label_lists.h"
#include "data/layouts/layouts.h"
#include "data/targets/readers.h"
#include "io/cache.h"
#include "io/tensor.h"

namespace flashcaps::data {
namespace {

constexpr size_t kMostNamedFailures = 50;

// Gives the data set these lists, by the samples' `list`.
void set_lists(Dataset& dataset, std::vector<std::vector<int32_t>> lists) {
  std::vector<int64_t> counts(dataset.classes.size());
  for (std::vector<int32_t>& list : lists) std::ranges::sort(list);
  for (const auto& [name, split] : dataset.splits) {
    for (const Sample& sample : split.samples) {
      for (const int32_t label : lists[sample.list]) ++counts[label];
    }
  }
  const auto shared = std::make_shared<const LabelLists>(LabelLists{std::ssize(counts), std::move(lists)});
  for (auto& [name, split] : dataset.splits) {
    split.lists = shared;
    for (Sample& sample : split.samples) {
      const std::vector<int32_t>& list = shared->all[sample.list];
      sample.label = list.empty() ? static_cast<int32_t>(counts.size())
                                  : std::ranges::min(list, {}, [&](int32_t label) { return counts[label]; });
    }
  }
}

void number_listed_classes(const Catalog& catalog, Dataset& dataset) {
  std::vector<std::vector<std::string>> parts(catalog.labels.all().size());
  std::map<std::string, int32_t, decltype(&in_natural_order)> positions(in_natural_order);
  for (auto& [name, split] : dataset.splits) {
    for (Sample& sample : split.samples) {
      sample.list = sample.label;
      parts[sample.list] = parts_of(catalog.labels.all()[sample.list]);
      for (const std::string& part : parts[sample.list]) positions.emplace(part, 0);
    }
  }
  if (positions.empty()) throw Error("no image has a label");
  for (auto& [name, position] : positions) {
    position = static_cast<int32_t>(dataset.classes.size());
    dataset.classes.push_back(name);
  }
  std::vector<std::vector<int32_t>> lists(parts.size());
  for (size_t list = 0; list < parts.size(); ++list) {
    for (const std::string& part : parts[list]) lists[list].push_back(positions.at(part));
  }
  set_lists(dataset, std::move(lists));
}

// Turns the samples' labels from the catalog's numbers into positions among the classes that are left.
void number_classes(const Catalog& catalog, Dataset& dataset) {
  const std::vector<std::string>& names = catalog.labels.all();
  if (names.empty()) return;
  if (dataset.has_several_labels()) return number_listed_classes(catalog, dataset);
  std::set<int32_t> present;
  for (const auto& [name, split] : dataset.splits) {
    for (const Sample& sample : split.samples) present.insert(sample.label);
  }
  std::vector<int32_t> order(present.begin(), present.end());
  if (!catalog.labels_in_order)
    std::ranges::sort(order, in_natural_order, [&](int32_t label) -> auto& { return names[label]; });
  std::vector<int32_t> positions(names.size());
  for (const int32_t label : order) {
    positions[label] = static_cast<int32_t>(dataset.classes.size());
    dataset.classes.push_back(names[label]);
  }
  for (auto& [name, split] : dataset.splits) {
    for (Sample& sample : split.samples) sample.label = positions[sample.label];
  }
}

void take_targets(const Catalog& catalog, const ImageSize& input, Dataset& dataset) {
  catalog.targets->mask_size = input;
  dataset.classes = catalog.targets->names;
  for (auto& [name, split] : dataset.splits) {
    split.targets = catalog.targets;
    for (const Sample& sample : split.samples) {
      const Mask* mask = split.targets->masks.empty() ? nullptr : &split.targets->masks[sample.list];
      if (mask != nullptr && !mask->empty())
        require_size_of_mask(dataset.name_of(sample), {sample.facts().height, sample.facts().width}, mask->name,
                             mask->size);
    }
  }
}

void report_unreadable(const Dataset& dataset) {
  const size_t count = dataset.unreadable.size();
  if (dataset.splits.empty())
    throw Error("none of the {} images can be read: {}", count, dataset.unreadable.at(0).reason);
  for (size_t i = 0; i < std::min(count, kMostNamedFailures); ++i) warn(dataset.unreadable[i].reason + "; skipped");
  if (count > kMostNamedFailures)
    warn(fmt::format("{} more images were skipped; flashcaps inspect lists them", count - kMostNamedFailures));
}

Catalog read_catalog(const io::Path& path, const LoadOptions& options) {
  ReadOptions reading = options.reading;
  std::string& groups_key = reading.given.groups_key.empty() ? reading.remembered.groups_key : reading.given.groups_key;
  reading.ignores_groups = squeezed(groups_key) == kNoGroups;
  if (reading.ignores_groups) groups_key.clear();
  Catalog catalog =
      options.labels == Labels::kRequired
          ? read_any_task(path, reading)
          : read_layout_or_images(path, reading, options.strict || options.labels == Labels::kMayBeAbsent);
  if (!reading.ignores_groups) apply_group_pattern(catalog, reading);
  if (!reading.ignores_groups && catalog.groups.all().empty()) infer_groups(catalog);
  finish_masks(catalog);
  return catalog;
}

uint64_t key_of(const Catalog& catalog, size_t entry, const ImageFacts& image) {
  if (const int32_t group = catalog.entries[entry].group; group >= 0) return hash_bytes(catalog.groups.all()[group]);
  if (const auto column = catalog.possible_ids.find(Catalog::kChecksums); column != catalog.possible_ids.end()) {
    const auto& [checksums, of_entry] = column->second;
    if (entry < of_entry.size() && of_entry[entry] >= 0) return hash_bytes(checksums.all()[of_entry[entry]]);
  }
  return image.source_digest;
}

}  // namespace

Picture Split::picture(int64_t row) const {
  const Sample& sample = samples[row];
  if (!sample.image->stays_in_its_array()) return stored_picture(file, *sample.image);
  return {at_depth(io::to_tensor(arrays[sample.source].row(sample.index)), sample.facts().depth), sample.facts()};
}

const Split* Dataset::training_split() const {
  const auto found = splits.size() == 1 ? splits.begin() : splits.find("train");
  return found == splits.end() ? nullptr : &found->second;
}

const Split* Dataset::own_split(const char* name) const {
  return splits.size() > 1 && splits.contains(name) ? &splits.at(name) : nullptr;
}

int64_t Dataset::size() const {
  int64_t count = 0;
  for (const auto& [name, split] : splits) count += split.size();
  return count;
}

void Dataset::adopt_classes(const std::vector<std::string>& known) {
  if (targets() != nullptr) return;
  const std::vector<int64_t> positions = match_labels(classes, known);
  if (classes.size() != known.size() || std::ranges::count(positions, -1) > 0) return;
  classes = known;
  if (has_several_labels()) {
    auto lists = splits.begin()->second.lists->all;
    for (std::vector<int32_t>& list : lists) {
      for (int32_t& label : list) label = static_cast<int32_t>(positions[label]);
    }
    return set_lists(*this, std::move(lists));
  }
  for (auto& [name, split] : splits) {
    for (Sample& sample : split.samples)
      sample.label = sample.label < 0 ? -1 : static_cast<int32_t>(positions[sample.label]);
  }
}

bool Dataset::has_fitted_images() const {
  const auto is_fitted = [](const Sample& sample) { return !sample.facts().keeps_its_size(); };
  return std::ranges::any_of(splits,
                             [&](const auto& split) { return std::ranges::any_of(split.second.samples, is_fitted); });
}

std::vector<Identity> Dataset::identities() const {
  std::vector<Identity> all(size());
  for (const auto& [name, split] : splits) {
    for (const Sample& sample : split.samples)
      all[sample.number] = {sample.facts().digest, signals ? 0 : hash_of_name(name_of(sample)),
                            sample.image->fingerprint};
  }
  return all;
}

const std::vector<int64_t>& Dataset::copy_sets() const {
  if (found_copy_sets.empty()) found_copy_sets = find_copy_sets(*this);
  return found_copy_sets;
}

std::vector<std::string> Dataset::examples() const {
  constexpr size_t kCount = 3;
  std::vector<std::string> found;
  std::vector<const Sample*> taken;
  for (auto next = splits.begin(); found.size() < std::min<size_t>(kCount, size()); ++next) {
    if (next == splits.end()) next = splits.begin();
    // By their contents, so that the choice does not depend on the order of the files.
    const Sample& sample = *std::ranges::min_element(next->second.samples, {}, [&](const Sample& of) {
      return std::tuple(std::ranges::count(taken, &of), std::ranges::count(taken, of.label, &Sample::label),
                        of.facts().digest);
    });
    if (std::ranges::count(taken, &sample) > 0) continue;
    taken.push_back(&sample);
    const std::string label = label_text(sample);
    found.push_back(fmt::format("{} {}{}{}", name_of(sample), label.empty() ? "has no label" : "is " + label,
                                splits.size() > 1 ? ", in " + next->first : "",
                                sample.group < 0 ? "" : ", of the group " + groups[sample.group]));
  }
  return found;
}

std::vector<std::string> Dataset::straddling_groups() const {
  std::vector<const Split*> homes(groups.size());
  std::set<std::string> straddling;
  for (const auto& [name, split] : splits) {
    for (const Sample& sample : split.samples) {
      if (sample.group < 0) continue;
      const Split* home = std::exchange(homes[sample.group], &split);
      if (home != nullptr && home != &split) straddling.insert(groups[sample.group]);
    }
  }
  return {straddling.begin(), straddling.end()};
}

Subset Subset::where(const std::function<bool(const Sample&)>& test) const {
  Subset kept{split};
  std::ranges::copy_if(rows, std::back_inserter(kept.rows), [&](int64_t row) { return test(split->samples[row]); });
  return kept;
}

Subset Subset::whole(const Split& split) {
  Subset subset{&split, std::vector<int64_t>(split.size())};
  std::iota(subset.rows.begin(), subset.rows.end(), 0);
  return subset;
}

std::string Dataset::label_text(const Sample& sample) const {
  if (targets() != nullptr && targets()->are_learnt()) return targets()->text(sample.list);
  std::string text;
  for (const int32_t label : splits.begin()->second.labels_of(sample))
    text += (text.empty() ? "" : "|") + classes[label];
  return text;
}

std::vector<int64_t> class_counts(const Dataset& dataset, const Subset& images) {
  std::vector<int64_t> counts(dataset.classes.size());
  for (const Sample& sample : images.samples()) {
    if (const Targets* targets = dataset.targets(); targets != nullptr && targets->are_learnt()) {
      for (int32_t output = 0; output < std::ssize(counts); ++output)
        counts[output] += targets->has(sample.list, output) ? 1 : 0;
      continue;
    }
    for (const int32_t label : images.split->labels_of(sample)) ++counts[label];
  }
  return counts;
}

int64_t size_of(const std::vector<Subset>& subsets) {
  int64_t images = 0;
  for (const Subset& subset : subsets) images += subset.size();
  return images;
}

std::vector<int32_t> groups_of(const std::vector<Subset>& subsets) {
  std::vector<int32_t> groups;
  for (const Subset& subset : subsets)
    std::ranges::transform(subset.samples(), std::back_inserter(groups), &Sample::group);
  return groups;
}

Dataset load_dataset(const std::string& data, const LoadOptions& options) {
  const io::CacheUse use;
  const io::Path path = locate_data(data);
  Catalog catalog = read_catalog(path, options);
  for (const std::string& warning : std::exchange(catalog.warnings, {})) warn(warning);
  const auto has_signals = [&](const ImageSource& source) { return holds_signals(source, options.reading); };
  std::optional<SignalFormat> signals;
  if (std::ranges::any_of(catalog.sources, has_signals)) {
    if (!std::ranges::all_of(catalog.sources, has_signals))
      throw Error("{} holds both signals and images", path.string());
    signals = cut_into_windows(catalog, asked_format(options.geometry, options.reading));
  }
  const CachedImages images = cache_images(catalog, path, options.geometry, options.strict);

  Dataset dataset{.reading = catalog.reading,
                  .groups = catalog.groups.all(),
                  .groups_inferred_from = catalog.groups_inferred_from,
                  .sources = std::move(catalog.sources),
                  .label_separator = catalog.label_separator,
                  .signals = signals};
  for (size_t at = 0; at < catalog.entries.size(); ++at) {
    const Catalog::Entry& entry = catalog.entries[at];
    Sample sample{images.of_entry[at], entry.label, entry.group,
                  entry.source,        entry.index, static_cast<int32_t>(at - dataset.unreadable.size())};
    if (sample.image == nullptr) {
      dataset.unreadable.push_back({dataset.name_of(sample), images.failures.at(at), entry.role});
    } else {
      if (catalog.targets) sample.list = static_cast<int32_t>(at);
      sample.key = key_of(catalog, at, sample.facts());
      dataset.splits.try_emplace(split_name(entry.role), images.file).first->second.samples.push_back(sample);
    }
  }
  for (auto& [name, split] : dataset.splits) {
    for (const ImageSource& source : dataset.sources) split.arrays.push_back(source.array.value_or(io::Array()));
  }
  report_unreadable(dataset);
  if (catalog.targets) {
    take_targets(catalog, options.geometry.size, dataset);
  } else {
    number_classes(catalog, dataset);
  }
  // Without labels there is no layout by which the user could confirm the reading.
  ReadOptions reading = options.reading;
  reading.is_draft |= dataset.classes.empty() || options.labels == Labels::kOptional;
  if (!catalog.targets) reject_if_refuted(refute_pictures(dataset, catalog, options.reading), path, reading, catalog);
  for (const std::string& warning : catalog.warnings) warn(warning);
  if (options.strict && dataset.groups_inferred_from.empty()) {
    if (const std::vector<std::string> groups = dataset.straddling_groups(); !groups.empty())
      throw Error("{} groups, such as {:?}, have images in two of the data's own splits", groups.size(),
                  groups.front());
  }
  return dataset;
}

}  // namespace flashcaps::data
