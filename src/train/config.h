#pragma once

#include "base/settings.h"
#include "train/weights.h"

namespace flashcaps::train {

// As `weights`, it overrules those of a config file.
inline constexpr const char* kNoWeights = "none";

// The settings of a run that do not belong to its model.
const Schema& run_schema();

// Those, and the model's own, as they are when nothing is given.
Json presets_of(const std::string& model);

// The value that `layers` give one key of run_schema().
Json peek_setting(const std::vector<Json>& layers, const std::string& name);

// The schemas' presets, those of `presets` that the model knows, then each layer (a JSON object) over the ones before
// it. A layer that sets the run's length, by epochs, steps or time, replaces the earlier layers' length.
Settings resolve_settings(const std::vector<Json>& layers, const Json& presets = Json::object());

// A new run's settings, from layers as resolve_settings() takes them, and the weights that they name.
struct Start {
  Settings settings;
  std::optional<Weights> weights;
};
Start resolve_start(const std::vector<Json>& layers);

// Of those that differ from their presets, and yet cannot act as meant.
void warn_of_idle_settings(const Start& start, const data::Dataset& dataset);

}  // namespace flashcaps::train
