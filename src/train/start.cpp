#include "train/start.h"

#include "base/host.h"
#include "base/text.h"
#include "data/image_axes.h"
#include "data/layouts/layouts.h"
#include "store/published.h"

namespace flashcaps::train {
namespace {

using config::Key;

constexpr int64_t kBestBackboneSide = 224;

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

store::Weights open_best_backbone() {
  try {
    return store::open_weights(kBestBackbone);
  } catch (const SystemError& error) {
    throw SystemError(error.code, "photographs start from the pretrained backbone {}, which cannot be had: {}; {}",
                      kBestBackbone, error.what(), kFromScratch);
  }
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
  if (leaves_weights_to_data(asked) && start.is_measured()) {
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
      (start.dataset->has_fitted_images() || start.is_measured())) {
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

}  // namespace flashcaps::train
