#include "train/config.h"

#include <fmt/ranges.h>

#include "base/errors.h"
#include "data/reading.h"
#include "models/model.h"
#include "nn/routing_rule.h"

namespace flashcaps::train {
namespace {

constexpr std::array kLengthKeys{"epochs", "steps", "time"};

void apply_layer(Settings& settings, const Json& layer) {
  const auto gives = [&](const char* key) { return layer.contains(key) && !layer[key].is_null(); };
  const auto lengths = std::ranges::count_if(kLengthKeys, gives);
  if (lengths > 1) throw UsageError("give only one of epochs, steps and time");
  if (lengths == 1) {
    for (const char* key : kLengthKeys) settings.set(key, nullptr);
  }
  settings.set_all(layer);
}

Schema make_run_schema() {
  Schema schema{
      Setting::text("data", nullptr, "a path, or mnist, fashion-mnist, cifar10, cifar100 or svhn"),
      Setting::text("unlabeled", nullptr, "more images, used without labels; for infomax-capsnet"),
      Setting::number("label_fraction", 1.0, 0, 1, "share of the training images that keep their labels"),
      Setting::on_off("strict", false, "stop at an unreadable image, instead of skipping it"),
      Setting::text("model", "deep-capsnet", "the kind of network"),
      Setting::text("weights", nullptr,
                    "start from a model, tiny-imagenet, hf-hub:OWNER/NAME, a copy of its file, or none"),
      Setting::on_off("freeze", false, "keep the backbone's transferred layers as they are")
          .not_with("weights", nullptr),
      Setting::number("transfer_rate", 0.5, 1e-6, 1e3, "multiplies the learning rate of transferred layers")
          .not_with("weights", nullptr),
      Setting::integer("epochs", nullptr, 1, 1e6, "passes over the data; by default 10, and at least 200 steps"),
      Setting::integer("steps", nullptr, 1, 1e12, "optimiser steps"),
      Setting::text("time", nullptr, "a budget for the whole command, such as 20m"),
      Setting::integer("batch_size", 128, 1, 1e9, "images a step"),
      Setting::number("lr", 0.001, 0, 1e38, "peak learning rate"),
      Setting::number("warmup", 0.05, 0, 1, "share of the run over which the rate rises; it then falls to zero"),
      Setting::number("weight_decay", 0.01, 0, 100, "AdamW's decay, on all but biases"),
      Setting::integer("seed", 0, 0, 1e15, "seed of the weights, order and augmentation"),
      Setting::choice("precision", {"auto", "fp32", "bf16"}, "auto takes bf16 where the hardware has it"),
      Setting::on_off("fast_conv", true, "off leaves every convolution to LibTorch"),
      Setting::text("image_size", nullptr, "N or HxW; by default the images' own, up to 64"),
      Setting::choice("resize", {"stretch", "crop", "pad"}, "how other proportions are fitted"),
      Setting::choice("augment", {"shift", "none", "flip"}, "flip also shifts"),
      Setting::number("shift", 0.05, 0, 0.5, "largest shift, as a share of the shorter side")
          .not_with("augment", "none"),
      Setting::number("erase", 0.0, 0, 1, "side of a square hidden in half the images, as a share of the shorter side")
          .not_with("augment", "none"),
      Setting::number("decoys", 0.0, 0, 0.5,
                      "share of the images that are cut in two and must get no class; helps pairs"),
      Setting::number("val_fraction", 0.1, 0, 0.99, "share held out to choose the best epoch"),
      Setting::number("test_fraction", 0.0, 0, 0.99, "share held out for eval, if the data has no test split"),
      Setting::text("fold", nullptr, "I/K holds out the Ith of K folds"),
      Setting::integer("split_seed", 0, 0, 1e15, "seed of the held-out images and of limit"),
      Setting::integer("limit", nullptr, 1, 1e12, "use a sample of this many training images"),
      Setting::on_off("balance", false, "draw every class equally often"),
      Setting::choice("best_metric", {"accuracy", "balanced_accuracy", "f1", "auc", "loss"},
                      "what chooses the best epoch"),
      Setting::text("device", "auto", "auto, cpu or cuda[:N]"),
      Setting::integer("threads", nullptr, 1, 1024, "CPU threads; by default all cores"),
      Setting::number("published", nullptr, 0, 1, "a paper's accuracy for this recipe, copied into its result"),
      Setting::number("published_pairs", nullptr, 0, 1, "the same for pairs, which the result then scores too"),
      Setting::on_off("short_run", false, "marks the result as that of a run too short to finish learning"),
  };
  std::ranges::copy(data::reading_schema(), std::back_inserter(schema));
  return schema;
}

Settings preset_settings(const std::string& model) {
  const models::Family& family = models::family_named(model);
  Settings settings(joined({run_schema(), family.settings}));
  settings.set_all(family.run_presets);
  settings.set("model", model);
  return settings;
}

// "Did you mean" would offer a setting of this model, where the user meant another model.
void refuse_settings_of_other_models(const Settings& settings, const Json& layer) {
  for (const auto& [name, value] : layer.items()) {
    if (settings.values().contains(name)) continue;
    std::vector<std::string> owners;
    for (const models::Family& family : models::families()) {
      if (std::ranges::count(family.settings, name, &Setting::name) > 0) owners.push_back(family.name);
    }
    if (!owners.empty())
      throw UsageError("unknown setting '{1}' for {0}; it belongs to --model {2}", settings.text("model"), name,
                       fmt::join(owners, ", "));
  }
}

// For the settings that depend on the data, or on several others: why they cannot act.
std::map<std::string, std::string> obstacles_in_run(const Settings& settings, const data::Dataset& dataset) {
  std::map<std::string, std::string> obstacles;
  const auto unless = [&](bool acts, std::initializer_list<const char*> names, const char* reason) {
    for (const char* name : names) {
      if (!acts) obstacles.emplace(name, reason);
    }
  };
  const bool labelled = !dataset.classes.empty() && settings.number("label_fraction") > 0;
  const bool fold_validates = settings.has("fold") && dataset.own_split("test") != nullptr;
  const bool validates = settings.number("val_fraction") > 0;
  unless(labelled, {"balance", "best_metric", "margin_weight"}, "the run has no labels");
  unless(!labelled, {"capsules"}, "there is one for each class");
  unless(validates || fold_validates, {"best_metric"}, "no images are held out for validation");
  unless(!validates || dataset.own_split("val") == nullptr, {"val_fraction"}, "the data has a val split of its own");
  unless(!validates || !fold_validates, {"val_fraction"}, "the fold validates");
  unless(dataset.layout != "folders", {"images_key", "labels_key"}, "the data is in class folders");
  return obstacles;
}

}  // namespace

const Schema& run_schema() {
  static const Schema schema = make_run_schema();
  return schema;
}

Json presets_of(const std::string& model) { return preset_settings(model).values(); }

Json peek_setting(const std::vector<Json>& layers, const std::string& name) {
  Settings settings(run_schema());
  for (const Json& layer : layers) {
    if (layer.contains(name)) settings.set(name, layer[name]);
  }
  return settings.values()[name];
}

Settings resolve_settings(const std::vector<Json>& layers, const Json& presets) {
  // The model is needed first, since it decides which other keys exist.
  std::vector<Json> all{presets};
  all.insert(all.end(), layers.begin(), layers.end());
  const std::string model = peek_setting(all, "model");
  Settings settings = preset_settings(model);
  for (const auto& [name, value] : presets.items()) {
    if (settings.values().contains(name)) settings.set(name, value);
  }
  for (const Json& layer : layers) {
    refuse_settings_of_other_models(settings, layer);
    apply_layer(settings, layer);
  }
  if (settings.values()["weights"] == kNoWeights) settings.set("weights", nullptr);
  if (settings.has("time")) parse_duration(settings.text("time"));
  if (settings.has("image_size")) parse_image_size(settings.text("image_size"));
  if (settings.has("fold")) parse_fold(settings.text("fold"));
  if (settings.has("fold") && settings.number("test_fraction") > 0)
    throw UsageError("give only one of fold and test_fraction");
  if ((settings.has("unlabeled") || settings.number("label_fraction") == 0) &&
      !models::family_named(model).learns_without_labels) {
    throw UsageError("{} cannot learn from images without labels; try --model infomax-capsnet", model);
  }
  if (settings.values().contains("routing")) nn::require_routing_rule(settings.text("routing"));
  if (settings.number("lr") == 0) throw UsageError("lr must be above 0");
  if (settings.number("val_fraction") + settings.number("test_fraction") >= 1) {
    throw UsageError("val_fraction and test_fraction together must stay below 1");
  }
  return settings;
}

Start resolve_start(const std::vector<Json>& layers) {
  const Json name = peek_setting(layers, "weights");
  if (name.is_null() || name == kNoWeights) return {resolve_settings(layers)};
  Weights weights = open_weights(name);
  std::vector<Json> all{{{"model", weights.usual_model()}}};
  all.insert(all.end(), layers.begin(), layers.end());
  Settings settings = resolve_settings(layers, weights.presets_for(peek_setting(all, "model")));
  return {std::move(settings), std::move(weights)};
}

void warn_of_idle_settings(const Start& start, const data::Dataset& dataset) {
  const Settings& settings = start.settings;
  const Json usual = presets_of(settings.text("model"));
  const Json inherited = start.weights ? start.weights->presets_for(settings.text("model")) : Json::object();
  const std::map<std::string, std::string> in_run = obstacles_in_run(settings, dataset);
  for (const Setting& setting : settings.schema()) {
    const Json& value = settings.values()[setting.name];
    if (value == usual[setting.name] || (value == inherited.value(setting.name, Json()) && setting.harm.empty()))
      continue;
    if (const auto obstacle = settings.obstacle_to(setting)) {
      warn(*obstacle);
    } else if (in_run.contains(setting.name)) {
      warn(fmt::format("{} has no effect, since {}", setting.name, in_run.at(setting.name)));
    }
  }
}

}  // namespace flashcaps::train
