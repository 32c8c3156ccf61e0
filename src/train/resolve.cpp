// From what was asked, and what the run starts from, to its options.
#include <ATen/Parallel.h>

#include "base/host.h"
#include "data/known.h"
#include "devices/compute.h"
#include "store/published.h"
#include "train/partition.h"
#include "train/start.h"

namespace flashcaps::train {
namespace {

using config::Key;

// For the options that depend on the data, or on several others: why they cannot act.
std::map<Key, std::string> obstacles_in_run(const config::Options& options, const data::Dataset& dataset) {
  std::map<Key, std::string> obstacles;
  const auto unless = [&](bool acts, const config::Keys& keys, const std::string& reason) {
    for (const Key key : keys) {
      if (!acts) obstacles.emplace(key, reason);
    }
  };
  const bool labelled = !dataset.classes.empty() && options.label_fraction > 0;
  const bool fold_validates = train::fold_validates(dataset, options);
  const bool validates = options.val_fraction > 0;
  unless(labelled, {Key::balance, Key::best_metric, Key::margin_weight}, "the run has no labels");
  unless(!tasks::task_for(dataset).classes_compete || options.best_metric != config::BestMetric::kAveragePrecision,
         {Key::best_metric}, "only several labels have an average precision");
  unless(!labelled, {Key::capsules}, "there is one for each class");
  unless(validates || fold_validates, {Key::best_metric, Key::patience}, "no images are held out for validation");
  unless(!validates || dataset.own_split("val") == nullptr, {Key::val_fraction}, "the data has a val split of its own");
  unless(!validates || !fold_validates, {Key::val_fraction}, "the fold validates");
  unless(dataset.reading.kind() != "folders", {Key::images_key, Key::labels_key}, "the data is in class folders");
  const std::string task = dataset.task_name();
  unless(task == "anomalies", {Key::false_alarms}, "the task is not anomalies");
  unless(dataset.signals.has_value(), {Key::window}, "the data holds no signals");
  unless(!dataset.signals, {Key::resize}, "signals keep their rate");
  unless(task == "masks", {Key::ignore_value, Key::tile}, "the task is not masks");
  unless(!task.empty(), {Key::routed}, "the task is classes, where head=linear shows what routing adds");
  unless(task.empty(), {Key::balance}, "the task is " + task);
  const models::Preset& preset = models::preset_named(options.model);
  unless(options.batch_norm || !preset.takes(Key::batch_norm), {Key::muon}, "batch_norm is off");
  unless(!preset.takes(Key::form) || options.form == config::InfomaxForm::kPaper, {Key::batch_norm},
         "the contrastive form always has it");
  if (!preset.takes(Key::backbone)) return obstacles;
  const config::Keys& own = find_named("backbone", options.backbone, models::backbones()).keys;
  for (const models::BackboneKind& other : models::backbones()) {
    // The head and the attention take the activation too.
    for (const Key key : other.keys)
      unless(std::ranges::count(own, key) > 0 || key == Key::activation, {key}, "the backbone is " + options.backbone);
  }
  return obstacles;
}

bool can_cross_fit(const config::Options& options) {
  return options.freeze && options.unfreeze == 0 && options.decoys == 0 &&
         options.attention == config::Attention::kNone && (options.views || options.augment == config::Augment::kNone);
}

// A default that is only restated asks for nothing. One that is changed must be able to act on kept features.
void let_changes_act(const config::Asked& asked, const config::Options& defaults, bool may_change_head,
                     config::Options& options) {
  constexpr int64_t kViewsToAugment = 4;
  const auto changes = [&](const config::Keys& keys) {
    return std::ranges::any_of(
        keys, [&](Key key) { return config::option(key).get(options) != config::option(key).get(defaults); });
  };
  if (!defaults.views) return;
  if (!asked.names(Key::views) && options.augment != config::Augment::kNone &&
      changes({Key::augment, Key::shift, Key::erase}))
    options.views = kViewsToAugment;
  if (asked.names(Key::head) || (defaults.head != "tokens" && defaults.head != "depths")) return;
  if (changes({Key::routing, Key::primary_types, Key::primary_dims, Key::grid, Key::decoder})) {
    options.head = "capsules";
  } else if (may_change_head && (!can_cross_fit(options) || changes({Key::class_dims, Key::iterations}))) {
    options.head = "tokens";
  }
}

// A model that goes on is fitted anew only if that forgets little, and if its backbone has learnt from none of the
// data.
bool can_fit_anew(const store::Classifier& model, const data::Dataset& dataset) {
  constexpr double kLeastShareKept = 0.8;
  const auto learnt =
      static_cast<double>(std::ranges::count(model.provenance.recognise(dataset).prior_uses, data::PriorUse::kLearnt));
  if (learnt > 0 && model.provenance.cross_validation.empty()) return false;
  return model.classes() != dataset.classes ||
         learnt >= kLeastShareKept * static_cast<double>(model.provenance.count_learnt());
}

// Such a task has a head of its own, which learns from kept features. What it fixes must stay so.
void require_fit_for_task(const Start& start, const config::Options& options) {
  const tasks::TaskKind& task = tasks::task_for(*start.dataset);
  if (options.model != store::kPresetOfBackbones || (start.weights && !start.weights->is_pretrained) ||
      !options.weights || options.head != "depths" || !can_cross_fit(options) || options.label_fraction < 1) {
    throw UsageError(
        "{} are learnt on a pretrained backbone that is wholly frozen, by a head of their own; leave the model, "
        "its head and freezing to flashcaps",
        task.name);
  }
  for (const Key key : {Key::cross_fit, Key::augment, Key::resize}) {
    const config::Option& option = config::option(key);
    if (task.defaults.contains(key) && option.get(options) != task.defaults.at(key))
      throw UsageError("{} need {}={}", task.name, option.key, config::as_typed(task.defaults.at(key)));
  }
}

// Cross-validation takes the place of validation images, unless the user or the data gives those.
void decide_cross_fit(const config::Asked& asked, const Start& start, config::Options& options) {
  const store::Classifier* model = start.weights ? start.weights->model.get() : nullptr;
  if (options.head != "depths" && model == nullptr && !asked.names(Key::depths)) options.depths = 1;
  const bool is_possible = options.head == "depths" && can_cross_fit(options);
  if (start.dataset && asked.names(Key::cross_fit) && options.cross_fit && !is_possible)
    throw UsageError("cross_fit needs head=depths straight on a frozen backbone's kept features");
  if (!asked.names(Key::cross_fit) && !start.is_measured())
    options.cross_fit &= is_possible && (model == nullptr || (start.dataset && can_fit_anew(*model, *start.dataset)));
  if (options.cross_fit && start.dataset && start.dataset->own_split("val") == nullptr &&
      !asked.names(Key::val_fraction))
    options.val_fraction = 0;
}

// Weights are rounded to integers once, so they must not learn.
void decide_backbone_precision(const config::Asked& asked, config::Options& options) {
  using enum config::BackbonePrecision;
  const bool is_frozen = options.freeze && options.unfreeze == 0 && options.backbone == "dinov2";
  if (!asked.names(Key::backbone_precision) || options.backbone_precision == kAuto) {
    if (!is_frozen || options.precision == config::Precision::kFp32) options.backbone_precision = kFp32;
  } else if (!is_frozen && options.backbone == "dinov2" && options.backbone_precision != kFp32) {
    throw UsageError("backbone_precision={} needs a DINOv2 that is wholly frozen",
                     config::name_of(options.backbone_precision));
  }
}

// The user did not name these weights, so sizes that were meant for another network must not spoil them in silence.
void fit_chosen_backbone(const config::Values& own, config::Options& options) {
  if (options.width == config::Options().width) options.width = own.at(Key::width);
  if (options.width == own.at(Key::width) && options.blocks <= own.at(Key::blocks)) return;
  throw UsageError("photographs start from the pretrained backbone {}, which has {} blocks of width {}; {}",
                   kBestBackbone, own.at(Key::blocks).dump(), own.at(Key::width).dump(), kFromScratch);
}

const models::Preset& choose_preset(const config::Asked& asked, const Start& start) {
  const bool has_signals = start.dataset && start.dataset->signals;
  const std::string name = asked.names_a_model() ? asked.of_run().model
                           : start.weights       ? start.weights->preset
                           : has_signals         ? models::kPresetOfSignals
                                                 : asked.of_run().model;
  if (has_signals && name != models::kPresetOfSignals)
    throw UsageError("{} takes images, and the data holds signals; leave out --model and --weights", name);
  return models::preset_named(name);
}

// What the weights and the task suggest in place of a preset's defaults.
config::Values suggestions(const Start& start, const std::string& preset) {
  config::Values values = start.weights ? start.weights->defaults : config::Values();
  // Capsules take the extractor's second stage.
  if (start.weights && start.weights->learnt_by == "extractor" && preset != "extractor")
    values[Key::stages] = std::min(values[Key::stages].get<int>(), 2);
  if (!start.dataset) return values;
  const tasks::TaskKind& task = tasks::task_for(*start.dataset);
  // A model of another such task lends only its backbone.
  if (const store::Classifier* model = start.weights ? start.weights->model.get() : nullptr;
      model != nullptr && model->has_pretrained_backbone && &model->task->kind != &task &&
      (task.is_measured || model->task->kind.is_measured)) {
    for (const auto& [key, value] : store::published_kind(model->options.backbone).head) values[key] = value;
  }
  for (const auto& [key, value] : task.defaults) {
    if (task.is_measured || !values.contains(key)) values[key] = value;
  }
  return values;
}

}  // namespace

config::Options resolve(const config::Asked& asked, const Start& start) {
  const Weights& weights = start.weights;
  const models::Preset& preset = choose_preset(asked, start);
  const config::Values suggested = suggestions(start, preset.name);
  config::Options options = asked.resolve(preset, suggested, models::schemas());
  let_changes_act(asked, preset.defaults(suggested), !weights || !weights->model, options);
  decide_cross_fit(asked, start, options);
  decide_backbone_precision(asked, options);
  if (weights && !start.reason.empty()) fit_chosen_backbone(suggested, options);
  if ((options.unlabeled || options.label_fraction == 0) && !preset.learns_without_labels)
    throw UsageError("{} cannot learn from images without labels; try --model infomax-capsnet", preset.name);
  if (preset.takes(Key::backbone)) find_named("backbone", options.backbone, models::backbones());
  preset.head_named(options.head);
  if (preset.takes(Key::routing)) nn::require_routing_rule(options.routing);
  if (weights || options.weights == config::kAutoWeights)
    options.weights = weights ? config::Text(weights->name) : std::nullopt;
  if (start.is_measured()) require_fit_for_task(start, options);
  return options;
}

config::Options on_this_machine(config::Options options, at::Device device, const ProcessGroup& ranks) {
  for (config::Text* data : {&options.data, &options.unlabeled}) {
    if (*data) *data = data::absolute_data(**data);
  }
  options.threads = at::get_num_threads();
  options.precision = ranks.from_leader(devices::resolve_precision(options.precision, device));
  options.backbone_precision = ranks.from_leader(devices::resolve_precision(options.backbone_precision, device));
  return options;
}

void warn_of_idle_options(const config::Options& options, const Start& start) {
  const models::Preset& preset = models::preset_named(options.model);
  const config::Options usual = preset.defaults();
  const config::Options inherited = preset.defaults(suggestions(start, preset.name));
  const std::map<Key, std::string> in_run = obstacles_in_run(options, *start.dataset);
  for (const Key key : config::run_keys(preset.keys)) {
    const config::Option& option = config::option(key);
    const Json value = option.get(options);
    if (value == option.get(usual) || (value == option.get(inherited) && option.harm == nullptr)) continue;
    if (const auto obstacle = option.obstacle_in(options)) {
      warn(*obstacle);
    } else if (in_run.contains(key)) {
      warn(fmt::format("{} has no effect, since {}", option.key, in_run.at(key)));
    }
  }
}

}  // namespace flashcaps::train
