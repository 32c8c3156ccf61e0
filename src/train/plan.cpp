#include "train/plan.h"

#include <ATen/ATen.h>

#include <set>

#include "base/machine.h"

namespace flashcaps::train {
namespace {

bool has_own(const data::Dataset& dataset, const char* split) {
  return dataset.splits.size() > 1 && dataset.splits.contains(split);
}

// The data's own splits come before those that the settings ask for.
data::Division divide(const data::Dataset& dataset, const data::Split& source, const Settings& settings) {
  data::SplitRule rule{settings.integer("split_seed"), settings.number("val_fraction"),
                       settings.number("test_fraction"), settings.has("limit") ? settings.integer("limit") : 0};
  if (settings.has("fold")) rule.fold = parse_fold(settings.text("fold"));
  const bool fold_validates = rule.fold && has_own(dataset, "test");
  if (fold_validates && has_own(dataset, "val"))
    throw UsageError("the data has its own val and test splits, so a fold has no use");
  const bool validates = rule.val_fraction > 0;
  if (has_own(dataset, "val") || fold_validates) rule.val_fraction = 0;
  if (has_own(dataset, "test") && std::exchange(rule.test_fraction, 0) > 0) {
    warn("the data has a test split of its own, so test_fraction holds nothing out");
  }
  data::Division division = data::divide(source, rule);
  if (rule.test_fraction > 0 && division.test.size() == 0) {
    throw Error("test_fraction holds out nothing: the classes have too few images or groups for it");
  }
  if (rule.val_fraction > 0 && division.val.size() == 0)
    warn("there are too few images or groups to hold any out for validation");
  if (fold_validates) std::swap(division.val, division.test);
  if (validates && has_own(dataset, "val")) division.val = data::Subset::whole(dataset.splits.at("val"));
  return division;
}

void check_classes(const data::Dataset& dataset, const data::Subset& training) {
  std::set<size_t> present;
  for (const int64_t row : training.rows) present.insert(training.split->samples[row].label);
  if (present.size() < 2) {
    throw Error("the training images all have the class {:?}; a classifier needs two or more",
                dataset.classes[*present.begin()]);
  }
  for (size_t label = 0; label < dataset.classes.size(); ++label) {
    if (present.contains(label)) continue;
    return warn(fmt::format("{} classes, such as {:?}, have no training images and cannot be learnt",
                            dataset.classes.size() - present.size(), dataset.classes[label]));
  }
}

data::Geometry choose_geometry(const data::Dataset& dataset, const Settings& settings,
                               const std::optional<Weights>& weights) {
  data::Geometry geometry = load_options(settings, weights).geometry;
  const auto size_of = [](const data::Sample& sample) {
    return ImageSize{sample.facts().height, sample.facts().width};
  };
  const ImageSize own = size_of(dataset.splits.begin()->second.samples.front());
  bool keep = !settings.has("image_size") && std::max(own.height, own.width) <= data::kLargestKeptSide &&
              std::min(own.height, own.width) >= models::family_named(settings.text("model")).smallest_side;
  // A backbone takes images larger than those it learnt from, but a whole model fits only their size.
  if (weights)
    keep &= weights->family != settings.text("model") && own.height >= weights->input.height &&
            own.width >= weights->input.width;
  for (const auto& [name, split] : dataset.splits)
    keep &= std::ranges::count(split.samples, own, size_of) == split.size();
  if (keep) geometry.size = own;
  return geometry;
}

// Sets the batch size, and throws if such a step would not fit in memory.
void fit_batch(Plan& plan, const Settings& settings) {
  const Classifier& classifier = plan.classifier;
  plan.batch_size = std::min(settings.integer("batch_size"), plan.training.size());
  if (classifier.family->evens_batches && plan.batch_size > 0)
    plan.batch_size = (plan.training.size() + plan.steps_per_epoch() - 1) / plan.steps_per_epoch();
  // Weights, gradients, two moments, the best weights so far, and a copy while saving.
  constexpr double kCopies = 6;
  const double weights = kCopies * sizeof(float) * classifier.model->parameters.count();
  const double batch =
      sizeof(float) * classifier.model->floats_per_image() * static_cast<double>(plan.rank_batch_size());
  if (weights + batch <= memory_limit()) return;
  throw Error("training this {} needs about {} of memory, and there is {}; lower {}", classifier.family->name,
              format_bytes(weights + batch), format_bytes(memory_limit()),
              weights < memory_limit() / 2 ? "--batch-size or --image-size"
                                           : "--image-size, or --set " + classifier.family->size_settings);
}

nn::NamedTensors input_statistics(const Plan& plan) {
  constexpr int64_t kSampleSize = 2048;
  std::vector<at::Tensor> means;
  std::vector<at::Tensor> squares;
  data::for_each_batch(data::sample(plan.division.train, kSampleSize, 0), 64, plan.classifier.preprocessing, at::kCPU,
                       [&](const data::Batch& batch) {
                         const at::Tensor images = batch.images.to(at::kDouble);
                         means.push_back(images.mean({2, 3}));
                         squares.push_back(images.square().mean({2, 3}));
                       });
  const at::Tensor mean = at::cat(means).mean(0);
  const at::Tensor variance = at::cat(squares).mean(0) - mean.square();
  // Bands may differ in scale by orders of magnitude, but a constant one must not divide by zero.
  return {{models::kInputMean, mean}, {models::kInputStd, variance.where(variance > 1e-12 * mean.square(), 1).sqrt()}};
}

}  // namespace

data::LoadOptions load_options(const Settings& settings, const std::optional<Weights>& weights) {
  const models::Family& family = models::family_named(settings.text("model"));
  const ImageSize size = settings.has("image_size") ? parse_image_size(settings.text("image_size"))
                         : weights                  ? weights->input.geometry().size
                                                    : ImageSize{family.default_side, family.default_side};
  if (std::min(size.height, size.width) < family.smallest_side) {
    throw UsageError("{} needs an image_size of at least {}", family.name, family.smallest_side);
  }
  return {.geometry = {size, settings.text("resize")},
          .reading = {data::reading_from(settings)},
          .strict = settings.on("strict"),
          .labels = family.learns_without_labels ? data::Labels::kMayBeAbsent : data::Labels::kRequired};
}

Plan make_plan(const data::Dataset& dataset, const Settings& settings, const std::optional<Weights>& weights,
               const Team& team) {
  const data::Split* source = dataset.training_split();
  if (source == nullptr) throw Error("the data has no train split");
  data::Division division = divide(dataset, *source, settings);
  const models::Family& family = models::family_named(settings.text("model"));
  data::TrainingSet training =
      data::keep_labels(division.train, settings.number("label_fraction"), settings.integer("split_seed"));
  const bool labelled = training.labelled.size() > 0;
  if (labelled) check_classes(dataset, training.labelled);
  if (!family.learns_without_labels) {
    division.train = training.labelled;
    training.label_hidden.rows.clear();
  }
  data::Preprocessing input = data::preprocessing_for(division.train, choose_geometry(dataset, settings, weights));
  if (weights && data::is_grey_or_rgb(input.channels) && data::is_grey_or_rgb(weights->input.channels))
    input.channels = weights->input.channels;
  for (const auto& [name, split] : dataset.splits) input.require_channels(dataset, data::Subset::whole(split));
  Classifier classifier(family, settings.values(), labelled ? dataset.classes : std::vector<std::string>(), input);
  classifier.reading = data::reading_from(settings);
  const data::ImageFacts& first = source->samples.front().facts();
  classifier.reading.image_values = int64_t{first.height} * first.width * first.channels;
  classifier.provenance = Provenance::of(*source, division);
  Transfer transferred = weights ? transfer(*weights, classifier, settings) : Transfer();
  Plan plan{std::move(division), std::move(training), std::move(classifier), 0, std::move(transferred), {}, team};
  fit_batch(plan, settings);
  return plan;
}

void add_unlabelled(Plan& plan, const data::Dataset& main, const data::Dataset& unlabelled, const Settings& settings) {
  const data::Split* source = unlabelled.training_split();
  if (source == nullptr) throw Error("the unlabeled data has no train split");
  // Held-out images must stay unseen, and a copy of a training image would be its own negative.
  std::vector<data::Subset> taken{plan.division.train, plan.division.val, plan.division.test};
  for (const auto& [name, split] : main.splits) {
    if (&split != plan.division.train.split) taken.push_back(data::Subset::whole(split));
  }
  std::set<uint64_t> known;
  for (const data::Subset& subset : taken) {
    for (const int64_t row : subset.rows) known.insert(subset.split->samples[row].facts().digest);
  }
  data::Subset& extra = plan.training.extra = data::Subset::whole(*source);
  const auto copies =
      std::erase_if(extra.rows, [&](int64_t row) { return known.contains(source->samples[row].facts().digest); });
  if (copies > 0) warn(fmt::format("{} unlabeled images are left out, since they are also in --data", copies));
  plan.classifier.preprocessing.require_channels(unlabelled, extra);
  data::RangeWatch range(plan.classifier.preprocessing);
  for (const int64_t row : extra.rows) range.add(source->samples[row].facts());
  range.report();
  fit_batch(plan, settings);
}

const nn::Parameters& initialise(Plan& plan, int64_t seed, at::Device device) {
  nn::NamedTensors given = plan.transfer.tensors;
  if (!given.contains(models::kInputMean)) given.merge(input_statistics(plan));
  plan.classifier.model->parameters.initialise(seed, given, device);
  return plan.classifier.model->parameters;
}

void keep_features(Plan& plan, const Settings& settings, at::Device device) {
  if (!plan.transfer.backbone_is_frozen || settings.text("augment") != "none" || settings.number("decoys") > 0 ||
      plan.training.extra.size() > 0)
    return;
  initialise(plan, settings.integer("seed"), device);
  plan.kept_features.compute(plan.classifier, {plan.division.train, plan.division.val}, device);
}

}  // namespace flashcaps::train
