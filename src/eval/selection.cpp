#include "eval/selection.h"

#include <set>

namespace flashcaps::eval {
namespace {

using data::PriorUse;

// A seeded sample of `limit` images in all, shared between the subsets by their sizes.
void apply_limit(std::vector<data::Subset>& subsets, int64_t limit) {
  int64_t images = data::size_of(subsets);
  if (limit == 0 || limit >= images) return;
  for (data::Subset& subset : subsets) {
    const int64_t part = limit * subset.size() / images;
    images -= subset.size();
    limit -= part;
    subset = part > 0 ? data::stratified_sample(subset, part, 0) : data::Subset{subset.split};
  }
}

}  // namespace

Selector::Selector(const data::Dataset& dataset, const store::Provenance& provenance)
    : dataset_(dataset), recognition_(provenance.recognise(dataset)) {
  const std::optional<data::Partition>& partition = recognition_.partition;
  for (const auto& [name, split] : dataset.splits) {
    if (!partition || &split != dataset.training_split()) splits_[name] = data::Subset::whole(split);
  }
  if (!partition) return;
  for (const auto& [name, subset] :
       {std::pair{"train", partition->train}, {"val", partition->val}, {"test", partition->test}}) {
    if (subset.size() > 0) splits_.try_emplace(name, subset);
  }
  if (partition->test.size() > 0 && dataset.own_split("test") != nullptr) splits_.emplace("fold", partition->test);
  const store::CrossValidation& validation = provenance.cross_validation;
  const data::Subset validated =
      partition->train.where([&](const data::Sample& sample) { return validation.has(sample); });
  if (validated.size() > 0 && splits_.try_emplace("val", validated).second) folds_ = validation.fold_count();
}

bool Selector::can_score(const std::string& split) const {
  return is_cross_validated(split) || (splits_.contains(split) && recognition_.unseen(splits_.at(split)).size() > 0);
}

std::vector<data::Subset> Selector::subsets_of(const std::string& split) const {
  if (splits_.contains(split)) return {splits_.at(split)};
  if (split != "all") {
    std::vector<std::string> names{"all"};
    for (const auto& [known, subset] : splits_) names.push_back(known);
    throw unknown_name("split", split, names);
  }
  std::vector<data::Subset> all;
  all.reserve(dataset_.splits.size());
  for (const auto& [known, whole] : dataset_.splits) all.push_back(data::Subset::whole(whole));
  return all;
}

Selection Selector::finish(Selection selection, int64_t limit) const {
  apply_limit(selection.subsets, limit);
  if (is_cross_validated(selection.split)) selection.folds = folds_;
  if (splits_.contains("train")) selection.training = splits_.at("train");
  for (const data::Subset& subset : selection.subsets) {
    for (const data::Sample& sample : subset.samples()) {
      selection.learnt += recognition_.of(sample) == PriorUse::kLearnt && selection.folds == 0 ? 1 : 0;
      selection.chose_epoch += recognition_.of(sample) == PriorUse::kChose ? 1 : 0;
      selection.unchecked += recognition_.of(sample) == PriorUse::kMayBeLearnt ? 1 : 0;
    }
    selection.skipped += std::ranges::count_if(dataset_.unreadable, [&](const data::Dataset::Unreadable& image) {
      const auto home = dataset_.splits.find(data::split_name(image.role));
      return home != dataset_.splits.end() && &home->second == subset.split;
    });
  }
  std::erase_if(selection.subsets, [](const data::Subset& subset) { return subset.size() == 0; });
  return selection;
}

Selection Selector::take(const std::string& split, int64_t limit) const {
  return finish({{split}, subsets_of(split)}, limit);
}

Selection Selector::to_score(const std::optional<std::string>& split, int64_t limit) const {
  if (split && (*split == "train" || *split == "all")) return take(*split, limit);
  Selection selection{{split.value_or(splits_.contains("test")                            ? "test"
                                      : recognition_.partition && splits_.contains("val") ? "val"
                                                                                          : "all")}};
  if (is_cross_validated(selection.split)) return take(selection.split, limit);
  for (const data::Subset& subset : subsets_of(selection.split)) {
    selection.subsets.push_back(recognition_.unseen(subset));
    selection.seen += subset.size() - selection.subsets.back().size();
  }
  if (selection.size() == 0) {
    throw Error(
        "the model has learnt from all {} images of the split {:?}, so none is left to score; give other data, or eval "
        "with --split all",
        selection.seen, selection.split);
  }
  warn_of_shared_groups(selection);
  selection = finish(std::move(selection), limit);
  if (selection.unchecked > 0) {
    warn(
        fmt::format("the model was trained further in a loop of your own, so flashcaps cannot tell whether it has "
                    "learnt from {} of "
                    "these {} images; the score holds only if you kept them out",
                    selection.unchecked, selection.size()));
  }
  return selection;
}

Selection Selector::to_choose_by() const {
  Selection selection = has("val") ? take("val", 0) : Selection();
  if (selection.size() == 0 || selection.folds > 0) return selection;
  selection.subsets.front() = selection.subsets.front().where([&](const data::Sample& sample) {
    return recognition_.of(sample) == PriorUse::kNone || recognition_.of(sample) == PriorUse::kChose;
  });
  return selection;
}

// A run is scored on the split that it stored, which may have been made without these groups.
void Selector::warn_of_shared_groups(const Selection& selection) const {
  if (!recognition_.partition || !splits_.contains("train")) return;
  std::set<int32_t> learnt;
  for (const data::Sample& sample : splits_.at("train").samples()) {
    if (sample.group >= 0 && recognition_.of(sample) == PriorUse::kLearnt) learnt.insert(sample.group);
  }
  const int64_t shared =
      std::ranges::count_if(data::groups_of(selection.subsets), [&](int32_t group) { return learnt.contains(group); });
  if (shared > 0)
    warn(
        fmt::format("{} of the run's held-out images share a group with its training images, which flatters the score; "
                    "a new run keeps them apart",
                    shared));
}

std::vector<int64_t> match_classes(const data::Dataset& dataset, const std::vector<data::Subset>& subsets,
                                   const std::vector<std::string>& classes) {
  if (classes.empty()) return {};
  std::vector<int64_t> class_map = data::match_labels(dataset.classes, classes);
  for (const data::Subset& subset : subsets) {
    for (const int64_t row : subset.rows) {
      for (const int32_t label : subset.split->labels_of(subset.split->samples[row])) {
        if (class_map[label] >= 0) continue;
        throw Error("the data has the class '{}', which the model does not know; its {} classes start with '{}'",
                    dataset.classes[label], classes.size(), classes.front());
      }
    }
  }
  return class_map;
}

}  // namespace flashcaps::eval
