#include "api/create.h"

#include <ATen/ATen.h>

#include "train/plan.h"

namespace flashcaps::api {

store::Classifier create(const Json& settings, const tasks::TaskKind& task, std::vector<std::string> classes,
                         int64_t channels) {
  // There are no images to measure, and these suit most.
  constexpr double kUsualMean = 0.5;
  constexpr double kUsualDeviation = 0.25;
  const config::Asked asked(settings);
  const train::Weights weights = train::named_weights(asked);
  const config::Options options = train::resolve(asked, {.weights = weights});
  const models::Preset& preset = models::preset_named(options.model);
  if (classes.size() < 2 && !(classes.empty() && preset.learns_without_labels))
    throw UsageError("{} needs two or more classes", preset.name);
  if (channels < 1) throw UsageError("channels must be at least 1");
  if (preset.name == models::kPresetOfSignals && !weights)
    throw UsageError("{} draws its filters from signals, so train one, and then give that run as weights", preset.name);
  if (weights) channels = weights->input.channels;
  const auto [size, resize] = train::load_options(options, weights).geometry;
  store::Classifier classifier(preset, options, tasks::make_task(task, std::move(classes)),
                               {{channels, size.height, size.width, resize}});
  nn::NamedTensors given;
  if (weights)
    given = train::transfer(*weights, train::kinship_by_names(*weights, classifier), classifier, options).tensors;
  if (weights && weights->model) classifier.provenance = weights->model->provenance;
  classifier.provenance.cross_validation = {};
  given.insert({{models::kInputMean, at::full({channels}, kUsualMean)},
                {models::kInputStd, at::full({channels}, kUsualDeviation)}});
  classifier.model->parameters.initialise(options.seed, given, at::kCPU);
  return classifier;
}

}  // namespace flashcaps::api
