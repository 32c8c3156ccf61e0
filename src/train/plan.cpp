#include "train/plan.h"

#include <ATen/ATen.h>

#include "base/machine.h"
#include "data/copies.h"
#include "devices/compute.h"
#include "train/partition.h"

namespace flashcaps::train {
namespace {

data::Preprocessing choose_input(const data::Dataset& dataset, const data::Subset& training,
                                 const config::Options& options, const std::optional<store::Weights>& weights) {
  data::Preprocessing input = data::preprocessing_for(training, choose_geometry(dataset, options, weights));
  if (!weights || input.takes_signals()) return input;
  if (data::is_grey_or_rgb(input.channels) && data::is_grey_or_rgb(weights->input.channels))
    input.channels = weights->input.channels;
  if (!weights->model || !weights->model->learnt_deep_images) return input;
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
  const bool hides_labels = models::preset_named(options.model).learns_without_labels;
  return data::keep_labels(partition.train, hides_labels ? options.label_fraction : 1, options.split_seed);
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

nn::NamedTensors drawn_backbone(const Plan& plan, const nn::NamedTensors& statistics, int64_t seed) {
  constexpr int64_t kSampleSize = 128;
  at::Tensor images;
  data::for_each_batch(data::sample(plan.partition.train, kSampleSize, 0), kSampleSize, plan.classifier.preprocessing,
                       at::kCPU, [&](const data::Batch& batch) { images = batch.images; });
  const auto of_channels = [&](const char* name) { return statistics.at(name).cpu().to(at::kFloat).view({-1, 1, 1}); };
  return plan.classifier.model->backbone->draw_from(
      (images - of_channels(models::kInputMean)) / of_channels(models::kInputStd), Random(seed)["backbone"]);
}

Plan new_plan(const Start& start, const config::Options& options) {
  const data::Dataset& dataset = *start.dataset;
  const Weights& weights = start.weights;
  auto [partition, provenance, shares_images] =
      split_anew(dataset, options, weights && weights->model ? weights->model->provenance : store::Provenance(),
                 start.started_folds);
  data::TrainingSet training = training_set_of(partition, options);
  const auto task = tasks::make_task(tasks::task_for(dataset),
                                     training.labelled.size() > 0 ? dataset.classes : std::vector<std::string>());
  task->require_learnable(data::class_counts(dataset, training.labelled));
  const data::Preprocessing input = choose_input(dataset, partition.train, options, weights);
  for (const auto& [name, split] : dataset.splits) input.require_channels(dataset, data::Subset::whole(split));
  store::Lineage lineage{config::layout_hints(options), std::move(provenance), data::has_deep_images(partition.train)};
  lineage.reading.label_pattern = dataset.reading.label_pattern;
  lineage.reading.group_pattern = dataset.reading.group_pattern;
  if (!dataset.label_separator.empty()) lineage.reading.label_separator = dataset.label_separator;
  lineage.reading.task = dataset.task_name();
  lineage.reading.rate = dataset.signals ? dataset.signals->rate : 0;
  if (const data::Targets* targets = dataset.targets()) {
    lineage.reading.ignore_value = targets->settled.ignore_value;
    lineage.reading.palette = targets->settled.palette;
  }
  lineage.reading.tile = dataset.targets() != nullptr ? dataset.targets()->settled.tile : -1;
  const data::ImageFacts& first = partition.train.split->samples.front().facts();
  lineage.reading.image_values = int64_t{first.height} * first.width * first.channels;
  store::Classifier classifier(models::preset_named(options.model), options, task, input, std::move(lineage));
  Transfer transferred =
      weights
          ? transfer(*weights, kinship_of(*weights, classifier, training.labelled, shares_images), classifier, options)
          : Transfer();
  return {std::move(partition), std::move(training), std::move(classifier), 0, std::move(transferred)};
}

Plan resumed_plan(const Start& start, const config::Options& options, const store::Classifier& checkpoint) {
  const data::Partition partition = split_as_stored(*start.dataset, options, checkpoint.provenance).partition;
  store::Classifier classifier(models::preset_named(options.model), options, checkpoint.task, checkpoint.preprocessing,
                               checkpoint);
  Transfer transferred =
      start.weights ? transfer(*start.weights, kinship_by_names(*start.weights, classifier), classifier, options)
                    : transfer_again(checkpoint.model->parameters.tensors(), classifier, options);
  return {partition, training_set_of(partition, options), std::move(classifier), 0, std::move(transferred)};
}

// Adds the training images of other data, without their labels.
void add_unlabelled(Plan& plan, const data::Dataset& main, const std::string& data, bool strict) {
  data::LoadOptions reading = plan.classifier.load_options(Json::object(), strict);
  reading.labels = data::Labels::kOptional;
  plan.unlabelled = std::make_shared<const data::Dataset>(data::load_dataset(data, reading));
  const data::Dataset& unlabelled = *plan.unlabelled;
  const data::Split* source = unlabelled.training_split();
  if (source == nullptr) throw Error("the unlabeled data has no train split");
  // Held-out images must stay unseen, and a copy of a training image would be its own negative.
  std::vector<data::Subset> taken{plan.partition.train, plan.partition.val, plan.partition.test};
  for (const auto& [name, split] : main.splits) {
    if (&split != plan.partition.train.split) taken.push_back(data::Subset::whole(split));
  }
  const std::vector<data::Identity> identities = main.identities();
  std::vector<data::Identity> known;
  for (const data::Subset& subset : taken) {
    for (const data::Sample& sample : subset.samples())
      known.push_back(plan.classifier.provenance.as_recorded(identities[sample.number]));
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
}

}  // namespace

Plan make_plan(const Start& start, const config::Options& options, const ProcessGroup& ranks,
               const store::Classifier* checkpoint) {
  Plan plan = checkpoint != nullptr ? resumed_plan(start, options, *checkpoint) : new_plan(start, options);
  plan.ranks = ranks;
  if (plan.classifier.model->backbone->is_drawn_from_data)
    plan.transfer.backbone_is_frozen = plan.classifier.has_pretrained_backbone = true;
  if (options.unlabeled) add_unlabelled(plan, *start.dataset, *options.unlabeled, options.strict);
  if (plan.training.size() < 2) throw Error("there is one training image, and learning needs two or more");
  plan.batch_size = std::min(options.batch_size, plan.training.size());
  if (plan.classifier.preset->evens_batches)
    plan.batch_size = (plan.training.size() + plan.steps_per_epoch() - 1) / plan.steps_per_epoch();
  if (!options.cross_fit || !keeps_features(plan, options, 0)) return plan;
  const tasks::Task& task = *plan.classifier.task;
  for (const char* solved : {"linear.weight", "linear.bias"}) {
    if (task.answers_with_classes()) plan.classifier.model->parameters.scale_lr(solved, 0);
  }
  const at::Tensor& scored =
      plan.cross_folds.emplace(CrossFolds::of(*start.dataset, plan.partition.train, task, options.split_seed)).scored;
  if (task.kind.is_measured && !scored.defined())
    throw Error("the training images are all of one group, or copies of one image, so none can be held out");
  // The logits come later, but which images can be scored is known now.
  stand_in_for_validation(plan,
                          at::zeros({scored.defined() ? scored.size(0) : 0, task.logits_per_image()}, at::kFloat));
  return plan;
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
  const models::Preset& preset = *plan.classifier.preset;
  throw Error("training this {} needs about {} of memory, and there is {}{}; lower {}", preset.name,
              format_bytes(needed.total()), format_bytes(available), device.is_cpu() ? "" : " free on " + device.str(),
              needed.weights < available / 2 ? "--batch-size or --image-size"
                                             : "--image-size, or --set " + preset.size_settings);
}

const nn::Parameters& initialise(Plan& plan, int64_t seed, at::Device device) {
  nn::NamedTensors given = plan.transfer.tensors;
  if (!given.contains(models::kInputMean)) given.merge(input_statistics(plan));
  if (plan.classifier.model->backbone->is_drawn_from_data) given.merge(drawn_backbone(plan, given, seed));
  plan.classifier.model->parameters.initialise(seed, given, device);
  return plan.classifier.model->parameters;
}

data::Augmentation augmentation(const config::Options& options, const data::Preprocessing& input) {
  if (options.augment == config::Augment::kNone) return {};
  const auto pixels = [&](double fraction) -> int64_t {
    const double exact =
        fraction * static_cast<double>(input.takes_signals() ? input.width : std::min(input.height, input.width));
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
  const bool has_views = options.augment != config::Augment::kNone && !plan.classifier.model->head->reconstruction;
  plan.kept_features.compute(
      plan.classifier,
      {plan.partition.train, plan.partition.val, options.fold ? plan.partition.test : data::Subset(),
       has_views ? options.views.value_or(1) : 1, augmentation(options, plan.classifier.preprocessing),
       options.precision == config::Precision::kBf16},
      device);
}

}  // namespace flashcaps::train
