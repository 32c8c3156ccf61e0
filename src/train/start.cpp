#include "train/start.h"

#include <ATen/Parallel.h>

#include "base/host.h"
#include "base/text.h"
#include "data/image_axes.h"
#include "data/known.h"
#include "data/layouts/layouts.h"
#include "devices/compute.h"
#include "store/published.h"
#include "train/partition.h"

namespace flashcaps::train {
namespace {

using config::Key;

constexpr const char* kBestBackbone = "hf-hub:facebook/dinov2-small";
constexpr int64_t kBestBackboneSide = 224;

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

bool is_measured(const Start& start) { return start.dataset && tasks::task_for(*start.dataset).is_measured; }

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
  if (!asked.names(Key::cross_fit) && !is_measured(start))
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

bool has_photographs(const data::Dataset& dataset) {
  int64_t photographs = 0;
  for (const auto& [name, split] : dataset.splits) {
    photographs += std::ranges::count_if(split.samples, [](const data::Sample& sample) {
      const data::ImageFacts& image = sample.facts();
      return data::is_grey_or_rgb(image.channels) && std::max(image.height, image.width) > data::kLargestKeptSide &&
             !data::would_squeeze({image.height, image.width}, {1, 1});
    });
  }
  return 2 * photographs > dataset.size();
}

// On few small images the backbone wins too. On grey ones, learning from scratch draws level at about 4,000; on colour
// it does not, but the backbone then takes much longer.
bool has_few_small_pictures(const data::Dataset& dataset, const config::Options& options) {
  constexpr int64_t kLeastSide = 20;
  constexpr int64_t kMostGrey = 3000;
  constexpr int64_t kMostInColour = 5000;
  const data::Split* split = dataset.training_split();
  if (split == nullptr || dataset.classes.empty()) return false;
  int64_t pictures = 0, in_colour = 0;
  for (const data::Sample& sample : split->samples) {
    const data::ImageFacts& image = sample.facts();
    if (!data::is_grey_or_rgb(image.channels)) return false;
    in_colour += image.channels == 3 ? 1 : 0;
    if (std::min(image.height, image.width) >= kLeastSide && !data::would_squeeze({image.height, image.width}, {1, 1}))
      ++pictures;
  }
  return 2 * pictures > split->size() && std::min(split->size(), options.limit.value_or(INT64_MAX)) <=
                                             (2 * in_colour > split->size() ? kMostInColour : kMostGrey);
}

// Whoever says how a network for small images is to be, or to learn, means the one that starts from nothing.
bool shapes_own_network(const config::Asked& asked) {
  const config::Keys of_learning{Key::image_size, Key::lr,        Key::erase,
                                 Key::decoys,     Key::unlabeled, Key::label_fraction};
  const auto names = [&](Key key) { return asked.names(key); };
  return asked.names_a_model() || std::ranges::any_of(of_learning, names) ||
         std::ranges::any_of(models::preset_named(config::kUsualModel).keys, names);
}

// To name another network, or another backbone, is to ask for that one, which has no published weights.
bool leaves_weights_to_data(const config::Asked& asked) {
  const Json backbone = asked.value_of(Key::backbone);
  return asked.of_run().weights == config::kAutoWeights &&
         (!asked.names_a_model() || asked.of_run().model == store::kPresetOfBackbones) &&
         (!backbone.is_string() || lower_case(trimmed(backbone)) == "dinov2");
}

constexpr const char* kFromScratch =
    "to train from scratch on shrunken images, which is far less accurate, pass --weights none";

store::Weights open_best_backbone() {
  try {
    return store::open_weights(kBestBackbone);
  } catch (const SystemError& error) {
    throw SystemError(error.code, "photographs start from the pretrained backbone {}, which cannot be had: {}; {}",
                      kBestBackbone, error.what(), kFromScratch);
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

// Before the data has chosen between the networks, only what suits none can be refused.
config::Options options_before_data(const config::Asked& asked, const Weights& named) {
  try {
    return resolve(asked, {.weights = named});
  } catch (const UsageError& of_usual_model) {
    if (!leaves_weights_to_data(asked)) throw;
    for (const char* other : {store::kPresetOfBackbones, models::kPresetOfSignals}) {
      try {
        return resolve(asked, {.weights = store::Weights{.preset = other}});
      } catch (const UsageError&) {
        continue;
      }
    }
    throw UsageError(of_usual_model);
  }
}

}  // namespace

Weights named_weights(const config::Asked& asked) {
  const config::Text name = asked.of_run().weights;
  return name && name != config::kAutoWeights ? Weights(store::open_weights(*name)) : std::nullopt;
}

data::LoadOptions load_options(const config::Options& options, const Weights& weights) {
  const models::Preset& preset = models::preset_named(options.model);
  ImageSize size = options.image_size ? *options.image_size
                   : weights          ? weights->input.geometry().size
                                      : ImageSize{models::kDefaultSide, models::kDefaultSide};
  data::ReadOptions reading{config::layout_hints(options)};
  if (preset.name == models::kPresetOfSignals || options.window || data::names_signals(reading)) {
    if (options.image_size) throw UsageError("signals have no image_size; their length is set by window");
    reading.expects = data::Expected::kSignals;
    size = {1, options.window.value_or(size.height == 1 ? size.width : 0)};
  } else if (std::min(size.height, size.width) < models::kSmallestSide) {
    throw UsageError("{} needs an image_size of at least {}", preset.name, models::kSmallestSide);
  } else if (options.image_size || weights) {
    reading.expects = data::Expected::kImages;
  }
  if (weights && weights->model) weights->model->lend_patterns(reading);
  return {.geometry = {size, options.resize},
          .reading = reading,
          .strict = options.strict,
          .labels = preset.learns_without_labels ? data::Labels::kMayBeAbsent : data::Labels::kRequired};
}

data::LoadOptions reading_for(const config::Asked& asked, const Weights& named) {
  const config::Options options = options_before_data(asked, named);
  data::LoadOptions reading = load_options(options, named);
  if (leaves_weights_to_data(asked) && reading.reading.expects == data::Expected::kEither)
    reading.geometry.size = {kBestBackboneSide, kBestBackboneSide};
  return reading;
}

data::Geometry choose_geometry(const data::Dataset& dataset, const config::Options& options, const Weights& weights) {
  data::Geometry geometry = load_options(options, weights).geometry;
  if (dataset.signals) return {{1, dataset.signals->window}, geometry.resize};
  if (options.image_size) return geometry;
  const tasks::TaskKind& task = tasks::task_for(dataset);
  const store::Classifier* model = weights ? weights->model.get() : nullptr;
  if (model == nullptr ? task.is_measured
                       : &model->task->kind != &task && (task.is_measured || model->task->kind.is_measured)) {
    const std::optional<ImageSize> own = task.input_size != nullptr ? task.input_size(dataset) : std::nullopt;
    if (own || model != nullptr) geometry.size = own.value_or(ImageSize{kBestBackboneSide, kBestBackboneSide});
  }
  if (task.is_measured) return geometry;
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
    keep &= weights->learnt_by != options.model && height >= weights->input.height && width >= weights->input.width;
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
        "--set axes=ncl or axes=nlc if they are signals, or else --image-size {}x{} to keep their length",
        geometry.size.height, geometry.size.width, height, width);
  }
  return geometry;
}

Start open_start(const config::Asked& asked) {
  Start start{.weights = named_weights(asked)};
  data::LoadOptions reading = reading_for(asked, start.weights);
  const auto read = [&] {
    return std::make_shared<const data::Dataset>(data::load_dataset(asked.of_run().data.value_or(""), reading));
  };
  try {
    start.dataset = read();
  } catch (const data::MissingLabels& error) {
    throw Error("{}; or learn without labels, with --model infomax-capsnet", error.what());
  }
  if (start.dataset->signals) return start;
  if (leaves_weights_to_data(asked) && is_measured(start)) {
    start.weights = store::open_weights(kBestBackbone);
    start.reason = fmt::format("chosen since the task is {}", start.dataset->task_name());
  } else if (leaves_weights_to_data(asked) && has_photographs(*start.dataset)) {
    start.weights = open_best_backbone();
    start.reason =
        fmt::format("chosen since the images are pictures of over {} pixels; --weights none starts from nothing",
                    data::kLargestKeptSide);
  } else if (leaves_weights_to_data(asked) && !shapes_own_network(asked) &&
             has_few_small_pictures(*start.dataset, asked.of_run())) {
    try {
      start.weights = store::open_weights(kBestBackbone);
      start.reason = "chosen since the images are few; --weights none starts from nothing";
    } catch (const SystemError& error) {
      start.reason =
          fmt::format("so few images would do better on {}, which cannot be had: {}", kBestBackbone, error.what());
    }
  }
  // The images' usual size is known only now, and the large ones among them have been shrunk to another.
  const data::Geometry chosen = choose_geometry(*start.dataset, resolve(asked, start), start.weights);
  if (std::exchange(reading.geometry, chosen).size != chosen.size &&
      (start.dataset->has_fitted_images() || is_measured(start))) {
    const Silence no_second_warnings(true);
    start.dataset = read();
  }
  return start;
}

// A checkpoint that lists its transferred layers has no need of the first weights.
Start reopen_start(const config::Asked& asked, const store::Classifier& checkpoint) {
  const Weights weights = checkpoint.transferred ? std::nullopt : named_weights(asked);
  const config::Options options = options_before_data(asked, weights);
  return {std::make_shared<const data::Dataset>(
              checkpoint.reopen_data(options.data.value_or(""), load_options(options, weights))),
          weights};
}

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
  if (is_measured(start)) require_fit_for_task(start, options);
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
