#include "train/start.h"

#include <ATen/Parallel.h>

#include "base/text.h"
#include "data/known.h"
#include "devices/compute.h"
#include "models/backbones/backbone.h"
#include "nn/routing_rule.h"
#include "train/partition.h"
#include "train/plan.h"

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
  unless(dataset.has_several_labels() || options.best_metric != config::BestMetric::kAveragePrecision,
         {Key::best_metric}, "only several labels have an average precision");
  unless(!labelled, {Key::capsules}, "there is one for each class");
  unless(validates || fold_validates, {Key::best_metric, Key::patience}, "no images are held out for validation");
  unless(!validates || dataset.own_split("val") == nullptr, {Key::val_fraction}, "the data has a val split of its own");
  unless(!validates || !fold_validates, {Key::val_fraction}, "the fold validates");
  unless(dataset.reading.kind() != "folders", {Key::images_key, Key::labels_key}, "the data is in class folders");
  const config::Keys& model_keys = models::family_named(options.model).schema.keys;
  unless(options.batch_norm || std::ranges::count(model_keys, Key::batch_norm) == 0, {Key::muon}, "batch_norm is off");
  if (std::ranges::count(model_keys, Key::backbone) == 0) return obstacles;
  const config::Keys& own = find_named("backbone", options.backbone, models::backbones()).keys;
  for (const models::BackboneKind& other : models::backbones()) {
    // The head and the attention take the activation too.
    for (const Key key : other.keys)
      unless(std::ranges::count(own, key) > 0 || key == Key::activation, {key}, "the backbone is " + options.backbone);
  }
  return obstacles;
}

constexpr const char* kBestBackbone = "hf-hub:facebook/dinov2-small";
constexpr int64_t kBestBackboneSide = 224;

constexpr const char* kModelOfBackbones = "attention-capsnet";

// A default that is only restated asks for nothing. One that is changed must be able to act on kept features.
void let_changes_act(const config::Asked& asked, const config::Options& defaults, config::Options& options) {
  constexpr int64_t kViewsToAugment = 4;
  const auto changes = [&](const config::Keys& keys) {
    return std::ranges::any_of(
        keys, [&](Key key) { return config::option(key).get(options) != config::option(key).get(defaults); });
  };
  if (!defaults.views) return;
  if (!asked.names(Key::views) && options.augment != config::Augment::kNone &&
      changes({Key::augment, Key::shift, Key::erase}))
    options.views = kViewsToAugment;
  if (!asked.names(Key::head) && defaults.head == config::HeadKind::kTokens &&
      changes({Key::routing, Key::primary_types, Key::primary_dims, Key::grid, Key::decoder}))
    options.head = config::HeadKind::kCapsules;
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

// To name another network, or another backbone, is to ask for that one, which has no published weights.
bool allows_best_backbone(const config::Asked& asked) {
  const Json backbone = asked.value_of(Key::backbone);
  return (!asked.names_a_model() || asked.of_run().model == kModelOfBackbones) &&
         (!backbone.is_string() || lower_case(trimmed(backbone)) == "dinov2");
}

Start start_from_best_backbone(config::Asked asked) {
  constexpr const char* kAdvice =
      "to train from scratch on shrunken images, which is far less accurate, pass --weights none";
  if (asked.names(Key::width) &&
      config::as_typed(asked.value_of(Key::width)) == std::to_string(config::Options().width))
    asked = asked.without(Key::width);
  std::optional<store::Weights> weights;
  try {
    weights = store::open_weights(kBestBackbone);
  } catch (const SystemError& error) {
    throw SystemError(error.code, "photographs start from the pretrained backbone {}, which cannot be had: {}; {}",
                      kBestBackbone, error.what(), kAdvice);
  }
  Start start = start_from(asked, weights);
  if (start.options.width != weights->options.width || start.options.blocks > weights->options.blocks) {
    throw UsageError("photographs start from the pretrained backbone {}, which has {} blocks of width {}; {}",
                     kBestBackbone, weights->options.blocks, weights->options.width, kAdvice);
  }
  start.reason =
      fmt::format("chosen since the images are pictures of over {} pixels; --weights none starts from nothing",
                  data::kLargestKeptSide);
  return start;
}

}  // namespace

Start start_from(const config::Asked& asked, std::optional<store::Weights> weights) {
  const std::string model = weights && !asked.names_a_model() ? weights->usual_model() : asked.of_run().model;
  const models::Family& family = models::family_named(model);
  const config::Defaults suggestion = weights ? weights->defaults_for(model) : nullptr;
  config::Options options = asked.resolve(family.schema, suggestion, models::schemas());
  let_changes_act(asked, family.schema.defaults(suggestion), options);
  if ((options.unlabeled || options.label_fraction == 0) && !family.learns_without_labels)
    throw UsageError("{} cannot learn from images without labels; try --model infomax-capsnet", model);
  find_named("backbone", options.backbone, models::backbones());
  nn::require_routing_rule(options.routing);
  if (options.weights == config::kAutoWeights) options.weights = weights ? config::Text(weights->name) : std::nullopt;
  return {std::move(options), std::move(weights)};
}

Start resolve_start(const config::Asked& asked, bool opens_weights) {
  const config::Text name = asked.of_run().weights;
  if (name != config::kAutoWeights)
    return start_from(asked, name && opens_weights ? std::optional(store::open_weights(*name)) : std::nullopt);
  if (!allows_best_backbone(asked)) return start_from(asked, std::nullopt);
  // The data will choose between two networks. Only what suits neither can be refused before it is read.
  Start start;
  try {
    start = start_from(asked, std::nullopt);
  } catch (const UsageError&) {
    const std::exception_ptr of_usual_model = std::current_exception();
    try {
      start.options = asked.resolve(models::family_named(kModelOfBackbones).schema, nullptr, {});
      if (start.options.unlabeled || start.options.label_fraction == 0) throw;
    } catch (const UsageError&) {
      std::rethrow_exception(of_usual_model);
    }
  }
  start.may_choose_weights = true;
  return start;
}

data::Geometry geometry_to_load(const Start& start) {
  data::Geometry named = load_options(start.options, start.weights).geometry;
  if (!start.may_choose_weights || start.options.image_size) return named;
  return {{kBestBackboneSide, kBestBackboneSide}, named.resize};
}

Start choose_weights(const config::Asked& asked, const data::Dataset& dataset) {
  return has_photographs(dataset) ? start_from_best_backbone(asked) : start_from(asked, std::nullopt);
}

config::Config final_config(const Start& start, at::Device device, const ProcessGroup& ranks) {
  config::Options options = start.options;
  for (config::Text* data : {&options.data, &options.unlabeled}) {
    if (*data) *data = data::absolute_data(**data);
  }
  if (start.weights) options.weights = start.weights->name;
  return {options, models::family_named(options.model).schema, at::get_num_threads(),
          ranks.from_leader(devices::resolve_precision(options.precision, device))};
}

void warn_of_idle_options(const Start& start, const data::Dataset& dataset) {
  const config::ModelSchema& schema = models::family_named(start.options.model).schema;
  const config::Options usual = schema.defaults();
  const config::Options inherited = schema.defaults(start.weights ? start.weights->defaults_for(schema.name) : nullptr);
  const std::map<Key, std::string> in_run = obstacles_in_run(start.options, dataset);
  for (const Key key : config::run_keys(schema.keys)) {
    const config::Option& option = config::option(key);
    const Json value = option.get(start.options);
    if (value == option.get(usual) || (value == option.get(inherited) && option.harm == nullptr)) continue;
    if (const auto obstacle = option.obstacle_in(start.options)) {
      warn(*obstacle);
    } else if (in_run.contains(key)) {
      warn(fmt::format("{} has no effect, since {}", option.key, in_run.at(key)));
    }
  }
}

}  // namespace flashcaps::train
