#include "config/resolve.h"

#include <fmt/ranges.h>

#include "base/text.h"
#include "data/known.h"
#include "data/path_pattern.h"

namespace flashcaps::config {
namespace {

Keys keys_marked(int marks) {
  Keys keys = run_keys();
  std::erase_if(keys, [&](Key key) { return (option(key).marks & marks) == 0; });
  return keys;
}

void forget_length(Options& options) {
  for (const Key key : keys_marked(kLength)) option(key).set(options, nullptr);
}

void apply_layer(Options& options, const Json& layer, std::span<const Key> keys) {
  const Keys lengths = keys_marked(kLength);
  const auto given =
      std::ranges::count_if(lengths, [&](Key key) { return !layer.value(option(key).key, Json()).is_null(); });
  if (given > 1) throw UsageError("give only one of epochs, steps and time");
  if (given == 1) forget_length(options);
  assign(options, layer, keys);
}

// "Did you mean" would offer a setting of this model, where the user meant another model.
void refuse_options_of_others(const Json& layer, const ModelSchema& model, std::span<const ModelSchema> others) {
  for (const auto& [name, value] : layer.items()) {
    if (find_option(name, model.keys) != nullptr) continue;
    std::vector<std::string> owners;
    for (const ModelSchema& other : others) {
      if (find_option(name, other.keys) != nullptr) owners.push_back(other.name);
    }
    if (!owners.empty())
      throw UsageError("unknown setting '{}' for {}; it belongs to --model {}", name, model.name,
                       fmt::join(owners, ", "));
  }
}

}  // namespace

Options ModelSchema::defaults(const Values& suggested) const {
  Options options;
  for (const auto& [key, value] : own_defaults) option(key).set(options, value);
  for (const Key key : run_keys(keys)) {
    if (suggested.contains(key)) option(key).set(options, suggested.at(key));
  }
  options.model = name;
  return options;
}

Asked::Asked(const Json& flags, const Json& file) : layers_{file, flags} {
  layers_.insert(layers_.begin(), defaults_of_data(of_run().data));
}

Asked Asked::with(const Json& flags) const {
  Asked more = *this;
  more.layers_.push_back(flags);
  return more;
}

Json Asked::value_of(Key key) const {
  Json value;
  for (const Json& layer : layers_) value = layer.value(option(key).key, value);
  return value;
}

bool Asked::names(Key key) const {
  return std::ranges::any_of(layers_, [&](const Json& layer) { return layer.contains(option(key).key); });
}

Options Asked::of_run() const {
  const Keys keys = run_keys();
  Options options;
  for (const Json& layer : layers_) {
    for (const auto& [name, value] : layer.items()) {
      if (const Option* found = find_option(name, keys)) found->set(options, value);
    }
  }
  if (options.model == kAutoModel) options.model = kUsualModel;
  if (options.weights == kNoWeights) options.weights.reset();
  return options;
}

Options Asked::resolve(const ModelSchema& model, const Values& suggested, std::span<const ModelSchema> others) const {
  Options options = model.defaults(suggested);
  for (const Json& layer : layers_) {
    refuse_options_of_others(layer, model, others);
    apply_layer(options, layer, run_keys(model.keys));
  }
  options.model = model.name;
  if (options.weights == kNoWeights) options.weights.reset();
  if (options.fold && options.test_fraction > 0) throw UsageError("give only one of fold and test_fraction");
  if (options.lr == 0) throw UsageError("lr must be above 0");
  if (options.val_fraction + options.test_fraction >= 1)
    throw UsageError("val_fraction and test_fraction together must stay below 1");
  return options;
}

void require_resumable(const Json& flags) {
  for (const auto& [name, value] : flags.items()) {
    if (find_option(name, keys_marked(kLocal | kMayChange)) != nullptr) continue;
    throw UsageError(
        "--resume cannot change {}; only data, unlabeled and weights (if they have moved), device, precision and "
        "threads",
        name);
  }
  if (flags.value(option(Key::weights).key, Json()) == kNoWeights ||
      flags.value(option(Key::weights).key, Json()) == kAutoWeights)
    throw UsageError("--resume goes on as the run began; for --weights none or auto, start a new run");
}

Options with_steps(Options options, int64_t steps) {
  forget_length(options);
  options.steps = steps;
  return options;
}

Json defaults_of_data(const Text& data) {
  return data && data::may_be_flipped(*data) ? Json{{"augment", name_of(Augment::kFlip)}} : Json::object();
}

data::LayoutHints layout_hints(const Options& options) {
  const auto text = [](const Text& of) { return trimmed(of.value_or("")); };
  data::LayoutHints hints{text(options.images_key), text(options.labels_key), text(options.groups_key),
                          lower_case(text(options.axes)), options.layout == "auto" ? "" : options.layout};
  hints.label_separator = options.label_separator.value_or("");
  if (hints.label_separator == "space") hints.label_separator = " ";
  if (hints.label_separator == "newline") hints.label_separator = "\n";
  if (hints.label_separator.size() > 1 && hints.label_separator != data::kNoSeparator)
    throw UsageError("label_separator must be one character, space, newline or none; got '{}'", hints.label_separator);
  hints.task = options.task == "auto" ? "" : options.task;
  if (hints.label_separator.empty() && (hints.task == "label" || hints.task == "labels"))
    hints.label_separator = hints.task == "label" ? data::kNoSeparator : "|";
  hints.ignore_value = lower_case(text(options.ignore_value));
  hints.tile = options.tile.value_or(-1);
  if (hints.tile > 0 && hints.tile < 56) throw UsageError("tile must be 0, or at least 56");
  hints.label_pattern = options.label_pattern.value_or("");
  hints.group_pattern = options.group_pattern.value_or("");
  if (!hints.label_pattern.empty()) data::PathPattern::check(hints.label_pattern, "label_pattern");
  if (!hints.group_pattern.empty()) data::PathPattern::check(hints.group_pattern, "group_pattern");
  if (!hints.label_pattern.empty() && !hints.labels_key.empty())
    throw UsageError("label_pattern and labels_key both give the labels; pass one of them");
  if (!hints.group_pattern.empty() && !hints.groups_key.empty() && hints.groups_key != data::kNoGroups)
    throw UsageError("group_pattern and groups_key both give the groups; pass one of them");
  std::string letters = hints.axes;
  std::ranges::sort(letters);
  if (std::ranges::count(std::array{"", "hnw", "chnw", "chw", "hw", "l", "cl", "ln", "cln"}, letters) == 0) {
    throw UsageError(
        "axes must name each axis once with n (count), h, w and c (channels), such as nchw, or for signals with n, c "
        "and l (length); got '{}'",
        hints.axes);
  }
  return hints;
}

data::LayoutHints parse_layout_hints(const Json& values) {
  Options options;
  assign(options, values, keys_marked(kLayoutHint));
  return layout_hints(options);
}

}  // namespace flashcaps::config
