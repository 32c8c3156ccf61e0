#include "api/selection.h"

#include <ranges>

namespace flashcaps::api {
namespace {

// The data's own splits; and if the model was trained on one of them, the parts that its run made of it.
struct Candidates {
  std::map<std::string, data::Subset> subsets;
  std::string preferred;
};

Candidates find_candidates(const data::Dataset& dataset, const train::Provenance& provenance) {
  Candidates found;
  const data::Split* source = dataset.training_split();
  const std::optional<data::Division> division = source != nullptr ? provenance.find_in(*source) : std::nullopt;
  for (const auto& [name, split] : dataset.splits) {
    if (!division || &split != source) found.subsets[name] = data::Subset::whole(split);
  }
  if (division) {
    for (const auto& [name, subset] :
         {std::pair{"train", division->train}, {"val", division->val}, {"test", division->test}}) {
      if (subset.size() > 0) found.subsets.try_emplace(name, subset);
    }
  }
  found.preferred = found.subsets.contains("test") ? "test" : division && found.subsets.contains("val") ? "val" : "all";
  return found;
}

std::vector<data::Subset> choose(const data::Dataset& dataset, const Candidates& candidates, const std::string& name) {
  if (candidates.subsets.contains(name)) return {candidates.subsets.at(name)};
  if (name != "all") {
    std::vector<std::string> names{"all"};
    for (const auto& [known, subset] : candidates.subsets) names.push_back(known);
    throw unknown_name("split", name, names);
  }
  std::vector<data::Subset> all;
  all.reserve(dataset.splits.size());
  for (const auto& [known, split] : dataset.splits) all.push_back(data::Subset::whole(split));
  return all;
}

// A seeded sample of `limit` images in all, shared between the subsets by their sizes.
void apply_limit(std::vector<data::Subset>& subsets, int64_t limit) {
  int64_t images = 0;
  for (const data::Subset& subset : subsets) images += subset.size();
  if (limit == 0 || limit >= images) return;
  for (data::Subset& subset : subsets) {
    const int64_t share = limit * subset.size() / images;
    images -= subset.size();
    limit -= share;
    subset = share > 0 ? data::sample(subset, share, 0) : data::Subset{subset.split};
  }
}

}  // namespace

Selection select_images(const data::Dataset& dataset, const train::Provenance& provenance,
                        const std::optional<std::string>& split, int64_t limit) {
  const Candidates candidates = find_candidates(dataset, provenance);
  const std::string name = split.value_or(candidates.preferred);
  std::vector<data::Subset> subsets = choose(dataset, candidates, name);
  apply_limit(subsets, limit);
  return {name, subsets, candidates.subsets.contains("train") ? candidates.subsets.at("train") : data::Subset()};
}

std::vector<std::string> splits_of(const data::Dataset& dataset, const train::Provenance& provenance) {
  const Candidates candidates = find_candidates(dataset, provenance);
  const auto names = std::views::keys(candidates.subsets);
  return {names.begin(), names.end()};
}

std::vector<int64_t> match_classes(const data::Dataset& dataset, const std::vector<data::Subset>& subsets,
                                   const std::vector<std::string>& classes) {
  std::vector<int64_t> class_map;
  class_map.reserve(dataset.classes.size());
  for (const std::string& name : dataset.classes)
    class_map.push_back(std::ranges::find(classes, name) - classes.begin());
  for (const data::Subset& subset : subsets) {
    for (const int64_t row : subset.rows) {
      const int64_t label = subset.split->samples[row].label;
      if (class_map[label] < std::ssize(classes)) continue;
      throw Error("the data has the class '{}', which the model does not know; its {} classes start with '{}'",
                  dataset.classes[label], classes.size(), classes.front());
    }
  }
  return class_map;
}

}  // namespace flashcaps::api
