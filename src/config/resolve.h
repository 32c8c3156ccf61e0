// From what was asked to the options of a run. Later sources win: defaults < the task < weights < known data < a file <
// flags.
#pragma once

#include "config/table.h"
#include "data/hints.h"

namespace flashcaps::config {

// As `weights`, it overrules those of a config file.
inline constexpr const char* kNoWeights = "none";
// As `weights`, it leaves them to the data. A config.json never has it.
inline constexpr const char* kAutoWeights = "auto";

// As `model`, it leaves the network to the weights, and without any means the usual one.
inline constexpr const char* kAutoModel = "auto";
inline constexpr const char* kUsualModel = "deep-capsnet";

// The options that one kind of network takes.
struct ModelSchema {
  std::string name;
  Keys keys;
  Values own_defaults;  // One whose key it does not take is thereby fixed.

  bool takes(Key key) const { return std::ranges::count(keys, key) > 0; }
  // With `suggested` values, such as those of first weights, over them. Only its own and the run's options follow
  // those.
  Options defaults(const Values& suggested = {}) const;
};

// What the user has asked for.
class Asked {
 public:
  // Each is a JSON object.
  explicit Asked(const Json& flags, const Json& file = Json::object());

  // With these flags too, over all others.
  Asked with(const Json& flags) const;

  // What the last source to name it gives; null if none does.
  Json value_of(Key key) const;
  bool names(Key key) const;
  bool names_a_model() const { return names(Key::model) && value_of(Key::model) != kAutoModel; }
  // The options of the run alone, over the general defaults. Among them are the model and the weights, which decide
  // what other options and defaults there are.
  Options of_run() const;
  // Throws UsageError if the options do not fit the model or one another. `others` are for the message.
  Options resolve(const ModelSchema& model, const Values& suggested, std::span<const ModelSchema> others) const;

 private:
  std::vector<Json> layers_;
};

// Throws if these flags would change the result of a run that goes on.
void require_resumable(const Json& flags);

// A length in time becomes steps only after some have been timed.
Options with_steps(Options options, int64_t steps);

// The settings that a known data set brings, as a JSON object.
Json defaults_of_data(const Text& data);

data::LayoutHints layout_hints(const Options& options);
// From a JSON object of those options alone.
data::LayoutHints parse_layout_hints(const Json& values);

}  // namespace flashcaps::config
