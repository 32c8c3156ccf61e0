#include "api/create.h"

#include <ATen/ATen.h>

#include "train/plan.h"
#include "train/start.h"

namespace flashcaps::api {

store::Classifier create(const Json& settings, std::vector<std::string> classes, bool several_labels,
                         int64_t channels) {
  // There are no images to measure, and these suit most.
  constexpr double kUsualMean = 0.5;
  constexpr double kUsualDeviation = 0.25;
  const train::Start start = train::resolve_start(config::Asked(settings));
  const models::Family& family = models::family_named(start.options.model);
  if (classes.size() < 2 && !(classes.empty() && family.learns_without_labels))
    throw UsageError("{} needs two or more classes", family.schema.name);
  if (channels < 1) throw UsageError("channels must be at least 1");
  if (start.weights) channels = start.weights->input.channels;
  const auto [size, resize] = train::load_options(start.options, start.weights).geometry;
  store::Classifier classifier(family, start.options, tasks::Task::of(std::move(classes), several_labels),
                               {{channels, size.height, size.width, resize}});
  nn::NamedTensors given;
  if (start.weights) {
    given = train::transfer(*start.weights, {start.weights->classes == classifier.classes()}, classifier, start.options)
                .tensors;
    classifier.provenance = start.weights->provenance;
  }
  given.insert({{models::kInputMean, at::full({channels}, kUsualMean)},
                {models::kInputStd, at::full({channels}, kUsualDeviation)}});
  classifier.model->parameters.initialise(start.options.seed, given, at::kCPU);
  return classifier;
}

}  // namespace flashcaps::api
