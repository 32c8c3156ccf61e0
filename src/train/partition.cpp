#include "train/partition.h"

#include <set>

#include "data/groups.h"
#include "data/training_set.h"
#include "models/presets.h"
#include "tasks/task.h"

namespace flashcaps::train {
namespace {

using data::PriorUse;
using data::Sample;
using data::Subset;

// Of the training images. Groups that cost more are more likely misread, or meant to be in both splits.
constexpr double kMostLostToGroups = 0.2;

const data::Split& training_split_of(const data::Dataset& dataset) {
  if (dataset.training_split() == nullptr) throw Error("the data has no train split");
  return *dataset.training_split();
}

// The copies and the groups of some images.
class Relatives {
 public:
  explicit Relatives(std::span<const int64_t> copy_sets) : copy_sets_(copy_sets), sets_(copy_sets.size()) {}

  void add(const Subset& images) {
    for (const Sample& sample : images.samples()) {
      sets_[copy_sets_[sample.number]] = true;
      if (sample.group >= 0) groups_.insert(sample.group);
    }
  }
  bool has_copy_of(const Sample& sample) const { return sets_[copy_sets_[sample.number]]; }
  bool has_group_of(const Sample& sample) const { return groups_.contains(sample.group); }

 private:
  std::span<const int64_t> copy_sets_;
  std::vector<bool> sets_;
  std::set<int32_t> groups_;
};

// A class that `before` has and `after` lacks.
std::optional<std::string> lost_class(const data::Dataset& dataset, const Subset& before, const Subset& after) {
  const std::vector<int64_t> had = data::class_counts(dataset, before), kept = data::class_counts(dataset, after);
  for (size_t label = 0; label < had.size(); ++label) {
    if (had[label] > 0 && kept[label] == 0) return dataset.classes[label];
  }
  return std::nullopt;
}

Subset without_copies(const Subset& images, const Relatives& held_out) {
  Subset kept = images.where([&](const Sample& sample) { return !held_out.has_copy_of(sample); });
  if (kept.size() == 0) throw Error("every training image is a copy of a validation or test image");
  if (kept.size() < images.size())
    warn(fmt::format("{} training images are left out, since they are copies of held-out images",
                     images.size() - kept.size()));
  return kept;
}

// The training split, less what would give its own validation and test splits away.
Subset apart_from_own_splits(const data::Dataset& dataset, std::span<const int64_t> copy_sets) {
  Relatives held_out(copy_sets);
  for (const char* name : {"val", "test"}) {
    if (const data::Split* split = dataset.own_split(name)) held_out.add(Subset::whole(*split));
  }
  const Subset images = without_copies(Subset::whole(training_split_of(dataset)), held_out);
  Subset kept = images.where([&](const Sample& sample) { return !held_out.has_group_of(sample); });
  const int64_t lost = images.size() - kept.size();
  if (lost == 0) return kept;
  const std::optional<std::string> name = lost_class(dataset, images, kept);
  if (name || static_cast<double>(lost) >= kMostLostToGroups * static_cast<double>(images.size())) {
    throw Error(
        "groups{} such as {:?} are in two of the data's own splits, and keeping them apart would cost {} of {} "
        "training images{}; split the data by group, or else {}",
        dataset.groups_inferred_from.empty() ? "" : " from " + dataset.groups_inferred_from,
        dataset.straddling_groups().front(), lost, images.size(), name ? fmt::format(" and the class {:?}", *name) : "",
        data::kUngroupAdvice);
  }
  warn(fmt::format("{} training images are left out, since their groups are also in the val or test split", lost));
  return kept;
}

data::SplitRule rule_for(const data::Dataset& dataset, const config::Options& options) {
  data::SplitRule rule{options.split_seed, options.val_fraction, options.test_fraction, options.fold};
  const bool has_val = dataset.own_split("val") != nullptr;
  if (fold_validates(dataset, options) && has_val)
    throw UsageError("the data has its own val and test splits, so a fold has no use");
  if (has_val || fold_validates(dataset, options)) rule.val_fraction = 0;
  if (dataset.own_split("test") != nullptr && std::exchange(rule.test_fraction, 0) > 0)
    warn("the data has a test split of its own, so test_fraction holds nothing out");
  return rule;
}

// `unhindered` is what the rule would give if the run started from no weights.
void check_held_out(const data::Dataset& dataset, const data::SplitRule& rule, const data::Partition& partition,
                    const data::Partition& unhindered) {
  const auto shortfall = [](const char* use, const Subset& got, const Subset& wanted) {
    return fmt::format("--weights has learnt from the others, so only {} of {} {} images can be held out", got.size(),
                       wanted.size(), use);
  };
  const std::string advice = dataset.groups.empty() ? "" : fmt::format("; {}", data::kUngroupAdvice);
  if (partition.test.size() == 0 && unhindered.test.size() > 0) {
    throw Error(
        "no test image can be held out, since --weights has learnt from them all; add new images, or start from other "
        "weights");
  }
  if (rule.test_fraction > 0 && partition.test.size() == 0)
    throw Error("test_fraction holds out nothing: the classes have too few images or groups for it{}", advice);
  if (partition.test.size() < unhindered.test.size()) warn(shortfall("test", partition.test, unhindered.test));
  if (partition.val.size() < unhindered.val.size()) {
    warn(shortfall("validation", partition.val, unhindered.val));
  } else if (rule.val_fraction > 0 && partition.val.size() == 0) {
    warn("there are too few images or groups to hold any out for validation" + advice);
  }
}

const data::Split* own_validation_split(const data::Dataset& dataset, const config::Options& options) {
  return options.val_fraction > 0 ? dataset.own_split("val") : nullptr;
}

// Adds what this run will have had to the prior uses of its ancestors.
void add_prior_uses(const Subset& labelled, const Subset& val, std::span<const int64_t> copy_sets,
                    std::vector<PriorUse>& prior_uses) {
  // Their relatives are not held out, but --limit may have left some unused.
  Relatives learnt(copy_sets);
  learnt.add(labelled);
  for (const Sample& sample : labelled.split->samples) {
    if (learnt.has_copy_of(sample) || learnt.has_group_of(sample)) prior_uses[sample.number] = PriorUse::kLearnt;
  }
  for (const Sample& sample : val.samples())
    prior_uses[sample.number] = std::max(prior_uses[sample.number], PriorUse::kChose);
}

RunImages with_own_validation(RunImages images, const data::Dataset& dataset, const config::Options& options) {
  const data::Split* own = own_validation_split(dataset, options);
  if (own == nullptr) return images;
  images.partition.val = images.provenance.validation_images(*own);
  if (const int64_t seen = own->size() - images.partition.val.size(); seen > 0)
    warn(fmt::format("{} validation images are left out, since --weights has learnt from them", seen));
  return images;
}

}  // namespace

bool fold_validates(const data::Dataset& dataset, const config::Options& options) {
  return options.fold && !options.fold_tests && dataset.own_split("test") != nullptr;
}

RunImages split_anew(const data::Dataset& dataset, const config::Options& options, const store::Provenance& ancestors,
                     std::span<const int64_t> started_folds) {
  data::SplitRule rule = rule_for(dataset, options);
  rule.started_folds = started_folds;
  const std::vector<int64_t>& copy_sets = dataset.copy_sets();
  store::Recognition inherited = ancestors.recognise(dataset);
  const Subset images =
      data::stratified_sample(apart_from_own_splits(dataset, copy_sets), options.limit.value_or(0), rule.seed);
  // Images that the task cannot learn from are for testing, beside some of those that it can.
  const auto learns_from = tasks::task_for(dataset).learns_from;
  const auto is_apart = [&](const Sample& sample) { return learns_from != nullptr && !learns_from(sample); };
  const bool tests_on_them = images.where(is_apart).size() > 0 && !rule.fold && dataset.own_split("test") == nullptr;
  if (tests_on_them && rule.test_fraction == 0) rule.test_fraction = 0.2;
  data::Partition partition = data::divide(images, rule, copy_sets, inherited.prior_uses);
  check_held_out(dataset, rule, partition,
                 data::divide(images, rule, copy_sets, std::vector<PriorUse>(dataset.size())));
  if (tests_on_them) {
    Relatives learnt(copy_sets);
    learnt.add(partition.train.where(std::not_fn(is_apart)));
    const auto may_test = [&](const Sample& sample) {
      return is_apart(sample) && !learnt.has_copy_of(sample) && !learnt.has_group_of(sample);
    };
    std::ranges::copy(partition.train.where(may_test).rows, std::back_inserter(partition.test.rows));
    std::ranges::sort(partition.test.rows);
  }
  if (const auto name = lost_class(dataset, images, partition.train); name && !dataset.groups_inferred_from.empty()) {
    throw Error("keeping the groups from {} whole leaves the class {:?} no training image; {}",
                dataset.groups_inferred_from, *name, data::kUngroupAdvice);
  }
  partition.train = partition.train.where(std::not_fn(is_apart));
  // Copies in two groups do not join them, or one blank image would make all patients one.
  Relatives held_out(copy_sets);
  for (const Subset* part : {&partition.val, &partition.test}) held_out.add(*part);
  partition.train = without_copies(partition.train, held_out);
  if (fold_validates(dataset, options)) std::swap(partition.val, partition.test);

  const Subset labelled = data::keep_labels(partition.train, options.label_fraction, rule.seed).labelled;
  if (!models::preset_named(options.model).learns_without_labels) partition.train = labelled;
  if (labelled.size() > 0) {
    const data::Split* own = own_validation_split(dataset, options);
    add_prior_uses(labelled, own != nullptr ? Subset::whole(*own) : partition.val, copy_sets, inherited.prior_uses);
  }
  const data::Split* own_test = dataset.own_split("test");
  for (const Subset& tested : {partition.test, own_test != nullptr ? Subset::whole(*own_test) : Subset()}) {
    for (const Sample& sample : tested.samples())
      inherited.prior_uses[sample.number] = std::max(inherited.prior_uses[sample.number], PriorUse::kTested);
  }
  return with_own_validation(
      {partition, store::Provenance::of(dataset, partition, inherited.prior_uses, ancestors), inherited.shares_images},
      dataset, options);
}

RunImages split_as_stored(const data::Dataset& dataset, const config::Options& options,
                          const store::Provenance& stored) {
  const std::optional<data::Partition> partition = stored.stored_partition(training_split_of(dataset));
  if (!partition)
    throw Error("the data has changed since the run was saved; put it back, or start a run with this one as --weights");
  return with_own_validation({*partition, stored}, dataset, options);
}

}  // namespace flashcaps::train
