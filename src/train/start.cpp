#include "train/start.h"

#include <ATen/Parallel.h>

#include "data/known.h"
#include "devices/compute.h"
#include "models/backbones/backbone.h"
#include "nn/routing_rule.h"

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
  const bool fold_validates = options.fold && dataset.role_of_folds() == data::Role::kVal;
  const bool validates = options.val_fraction > 0;
  unless(labelled, {Key::balance, Key::best_metric, Key::margin_weight}, "the run has no labels");
  unless(!labelled, {Key::capsules}, "there is one for each class");
  unless(validates || fold_validates, {Key::best_metric}, "no images are held out for validation");
  unless(!validates || dataset.own_split("val") == nullptr, {Key::val_fraction}, "the data has a val split of its own");
  unless(!validates || !fold_validates, {Key::val_fraction}, "the fold validates");
  unless(dataset.layout != "folders", {Key::images_key, Key::labels_key}, "the data is in class folders");
  if (std::ranges::count(models::family_named(options.model).schema.keys, Key::backbone) == 0) return obstacles;
  const config::Keys& own = find_named("backbone", options.backbone, models::backbones()).keys;
  for (const models::BackboneKind& other : models::backbones()) {
    // The head and the attention take the activation too.
    for (const Key key : other.keys)
      unless(std::ranges::count(own, key) > 0 || key == Key::activation, {key}, "the backbone is " + options.backbone);
  }
  return obstacles;
}

}  // namespace

Start resolve_start(const config::Asked& asked, bool opens_weights) {
  const config::Options run = asked.of_run();
  std::optional<store::Weights> weights;
  if (run.weights && opens_weights) weights = store::open_weights(*run.weights);
  const std::string model = weights && !asked.names(Key::model) ? weights->usual_model() : run.model;
  const models::Family& family = models::family_named(model);
  config::Options options =
      asked.resolve(family.schema, weights ? weights->defaults_for(model) : nullptr, models::schemas());
  if ((options.unlabeled || options.label_fraction == 0) && !family.learns_without_labels)
    throw UsageError("{} cannot learn from images without labels; try --model infomax-capsnet", model);
  find_named("backbone", options.backbone, models::backbones());
  nn::require_routing_rule(options.routing);
  return {std::move(options), std::move(weights)};
}

config::Config settle(const Start& start, at::Device device, const ProcessGroup& ranks) {
  config::Options options = start.options;
  for (config::Text* data : {&options.data, &options.unlabeled}) {
    if (*data && !data::is_known_data(**data)) *data = std::filesystem::canonical(**data).string();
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
