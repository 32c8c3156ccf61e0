#include "train/plan.h"

#include <ATen/ATen.h>

#include <set>

#include "base/machine.h"
#include "data/copies.h"
#include "devices/compute.h"
#include "train/partition.h"

namespace flashcaps::train {
namespace {

void check_classes(const data::Dataset& dataset, const data::Subset& training) {
  std::set<size_t> present;
  for (const data::Sample& sample : training.samples())
    std::ranges::copy(training.split->labels_of(sample), std::inserter(present, present.end()));
  if (present.empty()) throw Error("no training image has a label");
  if (present.size() < 2 && !dataset.has_several_labels()) {
    throw Error("the training images all have the class {:?}; a classifier needs two or more",
                dataset.classes[*present.begin()]);
  }
  for (size_t label = 0; label < dataset.classes.size(); ++label) {
    if (present.contains(label)) continue;
    return warn(fmt::format("{} classes, such as {:?}, have no training images and cannot be learnt",
                            dataset.classes.size() - present.size(), dataset.classes[label]));
  }
}

data::Preprocessing choose_input(const data::Dataset& dataset, const data::Subset& training,
                                 const config::Options& options, const std::optional<store::Weights>& weights) {
  data::Preprocessing input = data::preprocessing_for(training, choose_geometry(dataset, options, weights));
  if (!weights) return input;
  if (data::is_grey_or_rgb(input.channels) && data::is_grey_or_rgb(weights->input.channels))
    input.channels = weights->input.channels;
  if (!weights->learnt_deep_images) return input;
  if (data::suits_most_pixels(weights->input.range, training)) {
    input.range = weights->input.range;
  } else {
    warn("most pixels lie outside the range of values that --weights learnt from, so the run takes its own");
  }
  data::RangeWatch range(input);
  for (const data::Sample& sample : training.samples()) range.add(sample.facts());
  range.report();
  return input;
}

// A model that cannot learn without labels has only labelled images in its partition.
data::TrainingSet training_set_of(const data::Partition& partition, const config::Options& options) {
  const bool hides_labels = models::family_named(options.model).learns_without_labels;
  return data::keep_labels(partition.train, hides_labels ? options.label_fraction : 1, options.split_seed);
}

void set_batch_size(Plan& plan, const config::Options& options) {
  plan.batch_size = std::min(options.batch_size, plan.training.size());
  if (plan.classifier.family->evens_batches && plan.batch_size > 0)
    plan.batch_size = (plan.training.size() + plan.steps_per_epoch() - 1) / plan.steps_per_epoch();
}

nn::NamedTensors input_statistics(const Plan& plan) {
  constexpr int64_t kSampleSize = 2048;
  std::vector<at::Tensor> means;
  std::vector<at::Tensor> squares;
  data::for_each_batch(data::sample(plan.partition.train, kSampleSize, 0), 64, plan.classifier.preprocessing, at::kCPU,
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

void take_patterns(const store::Classifier& model, data::ReadOptions& reading) {
  reading.remembered.label_pattern = model.reading.label_pattern;
  reading.remembered.group_pattern = model.reading.group_pattern;
  if (!model.reading.label_pattern.empty()) reading.model_classes = model.classes();
}

data::LoadOptions load_options(const config::Options& options, const std::optional<store::Weights>& weights) {
  const models::Family& family = models::family_named(options.model);
  const ImageSize size = options.image_size ? *options.image_size
                         : weights          ? weights->input.geometry().size
                                            : ImageSize{models::kDefaultSide, models::kDefaultSide};
  if (std::min(size.height, size.width) < models::kSmallestSide) {
    throw UsageError("{} needs an image_size of at least {}", family.schema.name, models::kSmallestSide);
  }
  data::ReadOptions reading{config::layout_hints(options)};
  if (weights && weights->model) take_patterns(*weights->model, reading);
  return {.geometry = {size, options.resize},
          .reading = reading,
          .strict = options.strict,
          .labels = family.learns_without_labels ? data::Labels::kMayBeAbsent : data::Labels::kRequired};
}

data::Geometry choose_geometry(const data::Dataset& dataset, const config::Options& options,
                               const std::optional<store::Weights>& weights) {
  data::Geometry geometry = load_options(options, weights).geometry;
  if (options.image_size) return geometry;
  const int64_t least = models::kSmallestSide;
  std::map<std::pair<int64_t, int64_t>, int64_t> counts;
  for (const auto& [name, split] : dataset.splits) {
    for (const data::Sample& sample : split.samples)
      ++counts[{std::max<int64_t>(sample.facts().height, least), std::max<int64_t>(sample.facts().width, least)}];
  }
  const auto [size, count] = *std::ranges::max_element(counts, {}, [](const auto& of) { return of.second; });
  const auto [height, width] = size;
  bool keep = 3 * count >= 2 * dataset.size() && std::max(height, width) <= data::kLargestKeptSide;
  // A backbone takes images larger than those it learnt from, but a whole model fits only their size.
  if (weights)
    keep &= weights->family != options.model && height >= weights->input.height && width >= weights->input.width;
  if (keep) geometry.size = {height, width};
  int64_t squeezed = 0;
  for (const auto& [name, split] : dataset.splits) {
    squeezed += std::ranges::count_if(split.samples, [&](const data::Sample& sample) {
      return data::would_squeeze({sample.facts().height, sample.facts().width}, geometry.size);
    });
  }
  if (2 * squeezed > dataset.size()) {
    throw Error(
        "the images are long and thin, as signals are, and fitting them to {}x{} would lose most of their values; pass "
        "--image-size {}x{} to keep their length",
        geometry.size.height, geometry.size.width, height, width);
  }
  return geometry;
}

Plan make_plan(const data::Dataset& dataset, const config::Options& options,
               const std::optional<store::Weights>& weights, const ProcessGroup& ranks,
               std::span<const int64_t> started_folds) {
  auto [partition, provenance, shares_images] =
      divide_anew(dataset, options, weights ? weights->provenance : store::Provenance(), started_folds);
  data::TrainingSet training = training_set_of(partition, options);
  const bool labelled = training.labelled.size() > 0;
  if (labelled) check_classes(dataset, training.labelled);
  const data::Preprocessing input = choose_input(dataset, partition.train, options, weights);
  for (const auto& [name, split] : dataset.splits) input.require_channels(dataset, data::Subset::whole(split));
  store::Classifier classifier(
      models::family_named(options.model), options,
      tasks::Task::of(labelled ? dataset.classes : std::vector<std::string>(), dataset.has_several_labels()), input);
  classifier.reading = config::layout_hints(options);
  classifier.reading.label_pattern = dataset.reading.label_pattern;
  classifier.reading.group_pattern = dataset.reading.group_pattern;
  if (dataset.has_several_labels()) classifier.reading.label_separator = dataset.label_separator;
  const data::ImageFacts& first = partition.train.split->samples.front().facts();
  classifier.reading.image_values = int64_t{first.height} * first.width * first.channels;
  classifier.provenance = std::move(provenance);
  classifier.learnt_deep_images = data::has_deep_images(partition.train);
  Transfer transferred =
      weights
          ? transfer(*weights, kinship_of(*weights, classifier, training.labelled, shares_images), classifier, options)
          : Transfer();
  Plan plan{std::move(partition), std::move(training), std::move(classifier), 0, std::move(transferred), {}, ranks};
  set_batch_size(plan, options);
  return plan;
}

Plan resume_plan(const data::Dataset& dataset, const config::Options& options, const store::Classifier& checkpoint,
                 const std::optional<store::Weights>& weights, const ProcessGroup& ranks) {
  data::Partition partition = divide_as_stored(dataset, options, checkpoint.provenance).partition;
  data::TrainingSet training = training_set_of(partition, options);
  if (checkpoint.task->is_supervised() && checkpoint.classes() != dataset.classes)
    throw Error("the data has changed since the run was saved: its classes differ");
  store::Classifier classifier(models::family_named(options.model), options, checkpoint.task, checkpoint.preprocessing);
  classifier.reading = checkpoint.reading;
  classifier.provenance = checkpoint.provenance;
  classifier.learnt_deep_images = checkpoint.learnt_deep_images;
  classifier.has_pretrained_backbone = checkpoint.has_pretrained_backbone;
  classifier.transferred = checkpoint.transferred;
  classifier.transfer_rates = checkpoint.transfer_rates;
  // Runs of format 1 took equal names for the same classes.
  Transfer transferred = weights ? transfer(*weights, {weights->classes == classifier.classes()}, classifier, options)
                                 : transfer_again(checkpoint.model->parameters.tensors(), classifier, options);
  Plan plan{std::move(partition), std::move(training), std::move(classifier), 0, std::move(transferred), {}, ranks};
  set_batch_size(plan, options);
  return plan;
}

void add_unlabelled(Plan& plan, const data::Dataset& main, const data::Dataset& unlabelled,
                    const config::Options& options) {
  const data::Split* source = unlabelled.training_split();
  if (source == nullptr) throw Error("the unlabeled data has no train split");
  // Held-out images must stay unseen, and a copy of a training image would be its own negative.
  std::vector<data::Subset> taken{plan.partition.train, plan.partition.val, plan.partition.test};
  for (const auto& [name, split] : main.splits) {
    if (&split != plan.partition.train.split) taken.push_back(data::Subset::whole(split));
  }
  const std::vector<data::Identity> identities = main.identities();
  const bool has_fingerprints = plan.classifier.provenance.has_fingerprints();
  std::vector<data::Identity> known;
  for (const data::Subset& subset : taken) {
    // Runs of format 1 left out exact copies alone, and resume with the same images.
    for (const data::Sample& sample : subset.samples())
      known.push_back(has_fingerprints ? identities[sample.number] : data::Identity{sample.facts().digest});
  }
  // A run that resumes finds these again, so the rule must not change.
  const auto originals = data::find_copies(unlabelled.identities(), known, data::Likeness::kAsSaved);
  const data::Subset& extra = plan.training.extra =
      data::Subset::whole(*source).where([&](const data::Sample& sample) { return originals[sample.number].empty(); });
  if (const int64_t copies = source->size() - extra.size(); copies > 0)
    warn(fmt::format("{} unlabeled images are left out, since they are also in --data", copies));
  plan.classifier.preprocessing.require_channels(unlabelled, extra);
  data::RangeWatch range(plan.classifier.preprocessing);
  for (const int64_t row : extra.rows) range.add(source->samples[row].facts());
  range.report();
  set_batch_size(plan, options);
}

StepBytes step_bytes(const Plan& plan) {
  // Weights, gradients, two moments, the best weights so far, and a copy while saving.
  constexpr double kCopies = 6;
  const models::Model& model = *plan.classifier.model;
  return {kCopies * sizeof(float) * model.parameters.count(),
          sizeof(float) * model.floats_per_image() * static_cast<double>(plan.rank_batch_size())};
}

void require_memory(const Plan& plan, at::Device device) {
  const StepBytes needed = step_bytes(plan);
  const double available = devices::available_memory(device);
  if (needed.total() <= available) return;
  const models::Family& family = *plan.classifier.family;
  throw Error("training this {} needs about {} of memory, and there is {}{}; lower {}", family.schema.name,
              format_bytes(needed.total()), format_bytes(available), device.is_cpu() ? "" : " free on " + device.str(),
              needed.weights < available / 2 ? "--batch-size or --image-size"
                                             : "--image-size, or --set " + family.size_settings);
}

const nn::Parameters& initialise(Plan& plan, int64_t seed, at::Device device) {
  nn::NamedTensors given = plan.transfer.tensors;
  if (!given.contains(models::kInputMean)) given.merge(input_statistics(plan));
  plan.classifier.model->parameters.initialise(seed, given, device);
  return plan.classifier.model->parameters;
}

data::Augmentation augmentation(const config::Options& options, const data::Preprocessing& input) {
  if (options.augment == config::Augment::kNone) return {};
  const auto pixels = [&](double fraction) -> int64_t {
    const double exact = fraction * static_cast<double>(std::min(input.height, input.width));
    return exact > 0 ? std::max<int64_t>(1, std::llround(exact)) : 0;
  };
  return {pixels(options.shift), options.augment == config::Augment::kFlip, pixels(options.erase)};
}

bool keeps_features(const Plan& plan, const config::Options& options, int64_t step) {
  return plan.transfer.backbone_is_frozen && (options.unfreeze == 0 || step < options.head_steps) &&
         (options.views || options.augment == config::Augment::kNone) && options.decoys == 0 &&
         plan.training.extra.size() == 0;
}

void keep_features(Plan& plan, const config::Options& options, at::Device device) {
  // A decoder must draw the very image that its features are of.
  const bool has_views =
      options.augment != config::Augment::kNone && plan.classifier.model->reconstruction() == nullptr;
  plan.kept_features.compute(
      plan.classifier,
      {options.data.value_or(""), plan.partition.train, plan.partition.val,
       options.fold ? plan.partition.test : data::Subset(), has_views ? options.views.value_or(1) : 1,
       augmentation(options, plan.classifier.preprocessing), options.precision == config::Precision::kBf16},
      device);
}

}  // namespace flashcaps::train
