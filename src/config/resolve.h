// From what was asked to what was settled. Later sources win: defaults < weights < known data < a file < flags.
#pragma once

#include <functional>

#include "config/table.h"
#include "data/hints.h"

namespace flashcaps::config {

// As `weights`, it overrules those of a config file.
inline constexpr const char* kNoWeights = "none";
// As `weights`, it leaves them to the data. A settled Config never has it.
inline constexpr const char* kAutoWeights = "auto";

// As `model`, it leaves the network to the weights, and without any means the usual one.
inline constexpr const char* kAutoModel = "auto";
inline constexpr const char* kUsualModel = "deep-capsnet";

using Defaults = std::function<void(Options&)>;

// The options that one kind of network takes.
struct ModelSchema {
  std::string name;
  Keys keys;
  Defaults set_defaults = [](Options& /*options*/) {};

  // With a `suggestion`, such as that of first weights, over them. Only its own and the run's options follow that.
  Options defaults(const Defaults& suggestion = nullptr) const;
  // Of a stored file: a config.json, or a model's settings.
  Options stored(const Json& values) const;
};

// What the user has asked for.
class Asked {
 public:
  // For a new run. Each is a JSON object.
  explicit Asked(const Json& flags, const Json& file = Json::object());
  // For a run that goes on. Throws if the flags would change its result.
  static Asked resuming(const Json& stored, const Json& flags, std::span<const ModelSchema> models);

  // What the last source to name it gives; null if none does.
  Json value_of(Key key) const;
  bool names(Key key) const;
  bool names_a_model() const { return names(Key::model) && value_of(Key::model) != kAutoModel; }
  Asked without(Key key) const;
  // The options of the run alone, over the general defaults. Among them are the model and the weights, which decide
  // what other options and defaults there are.
  Options of_run() const;
  // Throws UsageError if the options do not fit the model or one another. `others` are for the message.
  Options resolve(const ModelSchema& model, const Defaults& suggestion, std::span<const ModelSchema> others) const;

 private:
  std::vector<Json> layers_;
};

// The options of a run once nothing is left to the machine. It is what config.json holds.
class Config {
 public:
  Config(Options options, const ModelSchema& model, int64_t threads, Precision precision);
  // A length in time becomes steps only after some have been timed.
  Config with_steps(int64_t steps) const;

  const Options& operator*() const { return options_; }
  const Options* operator->() const { return &options_; }
  Json to_json() const { return config::to_json(options_, keys_); }

 private:
  Options options_;
  Keys keys_;
};

// The settings that a known data set brings, as a JSON object.
Json defaults_of_data(const Text& data);

data::LayoutHints layout_hints(const Options& options);
// From a JSON object of those options alone.
data::LayoutHints parse_layout_hints(const Json& values);

}  // namespace flashcaps::config
