// What a stored file means by a key that it lacks: the value that the option had when it was released. Defaults may
// change, and this table may only grow.
#include "store/run_folder.h"

namespace flashcaps::store {
namespace {

Json released_values(const std::string& model) {
  Json values = Json::parse(R"({
    "label_fraction": 1, "strict": false, "weights": null, "freeze": false, "transfer_rate": 0.5, "batch_size": 128,
    "lr": 0.001, "warmup": 0.05, "weight_decay": 0.01, "seed": 0, "fast_conv": true, "resize": "stretch",
    "augment": "shift", "shift": 0.05, "erase": 0, "decoys": 0, "val_fraction": 0.1, "test_fraction": 0,
    "split_seed": 0, "balance": false, "best_metric": "accuracy", "backbone": "extractor", "width": 64, "channels": 256,
    "stages": 2, "activation": "elu", "batch_norm": false, "stem": "auto", "pyramid": false, "mirror": false,
    "attention": "cbam", "head": "capsules", "grid": 8, "pooling": "mean", "primary_types": 32, "primary_dims": 8,
    "class_dims": 16, "iterations": 3, "routing": "dynamic", "decoder": true, "reconstruction_weight": 0.0005,
    "hidden_types": 32, "coordinates": false, "code_dims": 256, "capsules": 10, "global_weight": 1, "local_weight": 1,
    "prior_weight": 0.01, "margin_weight": 0.1, "muon": false, "depths": 1,
    "cross_fit": false, "backbone_precision": "fp32", "elu_gain": 1})");
  static const Json by_model = Json::parse(R"({
    "deep-capsnet": {"lr": 0.003, "decoder": false},
    "capsnet": {"activation": "relu", "attention": "none"},
    "vb-capsnet": {"stem": "paper", "channels": 32, "hidden": "plain", "iterations": 2, "decoder": false},
    "em-capsnet": {"stem": "paper", "channels": 32, "hidden": "routed", "iterations": 2, "decoder": false},
    "infomax-capsnet": {"batch_norm": true, "form": "paper"},
    "extractor": {"stages": 3},
    "cnn": {"width": 32, "batch_norm": true}})");
  values.update(by_model.value(model, Json::object()));
  return values;
}

}  // namespace

Json with_released_values(const Json& stored, const config::ModelSchema& model) {
  const config::Keys keys = config::run_keys(model.keys);
  const Json released = released_values(model.name);
  Json values = Json::object();
  for (const auto& [name, value] : released.items()) {
    if (config::find_option(name, keys) != nullptr) values[name] = value;
  }
  values.update(settings_in(stored));
  return values;
}

config::Options stored_options(const Json& stored, const config::ModelSchema& model) {
  config::Options options = model.defaults();
  config::assign(options, with_released_values(stored, model), config::run_keys(model.keys));
  return options;
}

}  // namespace flashcaps::store
