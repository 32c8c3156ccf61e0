#include <ATen/ATen.h>

#include <set>

#include "api/api.h"
#include "api/run_report.h"
#include "devices/compute.h"
#include "eval/predictions.h"
#include "eval/selection.h"
#include "store/run_folder.h"
#include "tasks/thresholds.h"

namespace flashcaps::api {
namespace {

ChosenThreshold describe_threshold(const eval::Predictions& held_out, int64_t label, double threshold) {
  std::array<std::array<double, 2>, 2> counts{};  // By truth and by prediction.
  for (int64_t image = 0; image < held_out.outcomes.size(); ++image)
    ++counts.at(held_out.outcomes.has(image, label) ? 1 : 0)
          .at(held_out.outcomes.probability(image, label) >= threshold ? 1 : 0);
  return {held_out.classes[label], threshold, counts[1][1] / std::max(1.0, counts[1][0] + counts[1][1]),
          counts[0][0] / std::max(1.0, counts[0][0] + counts[0][1])};
}

// Of the images that have the class, or that lack it: how many there are, if a group or a set of copies counts once.
int64_t count_independent(const data::Dataset& dataset, const data::Subset& images, const tasks::Outcomes& outcomes,
                          int64_t label, bool have_it) {
  std::set<int64_t> units;
  for (int64_t image = 0; const data::Sample& sample : images.samples()) {
    if (outcomes.has(image++, label) == have_it) units.insert(data::unit_key(sample, dataset.copy_sets()));
  }
  return std::ssize(units);
}

eval::Selection images_to_choose_by(const eval::Selector& selector, const std::string& data) {
  eval::Selection images = selector.to_choose_by();
  if (images.size() > 0) return images;
  throw Error(
      "{} has no validation images{}, and those that it learns from or is tested on must not choose a threshold", data,
      selector.has("val") ? " that are new to this model" : " of this model");
}

}  // namespace

ThresholdResult choose_thresholds(const ThresholdRequest& request) {
  if (request.sensitivity.has_value() == request.specificity.has_value())
    throw UsageError("give one of --sensitivity and --specificity");
  const bool is_sensitivity = request.sensitivity.has_value();
  const double wanted = request.sensitivity.value_or(request.specificity.value_or(0));
  if (!(wanted > 0 && wanted < 1))
    throw UsageError("a sensitivity or specificity is above 0 and below 1, such as 0.95; no images can promise all");
  const at::Device device = devices::start_compute(request.compute.device, request.compute.threads);
  const Path source = store::model_file_of(request.model);
  // Until the model and its run's score are written, so that another threshold starts from this one.
  const io::UpdateLock lock(source);
  auto classifier = store::Classifier::load(source, device);
  if (classifier.task->kind.is_measured) classifier.task->require(tasks::Need::kClasses, "threshold");
  if (!classifier.calibration)
    throw Error("a threshold needs probabilities, which only a run with validation images has");
  const std::vector<int64_t> labels = classifier.task->start_thresholds(*classifier.calibration, request.label);
  const Path out = request.out.value_or(source);
  store::require_room_for_model(out);

  const data::Dataset dataset =
      data::load_dataset(request.data, classifier.load_options(request.reading.settings, request.reading.strict));
  const eval::Selection choosers = images_to_choose_by(eval::Selector(dataset, classifier.provenance), request.data);
  const data::Subset& images = choosers.subsets.front();
  const eval::EvalOptions scoring{request.compute.batch_size, device};
  const auto held_out = eval::Predictions::of(classifier, dataset, {images}, scoring.on(choosers));

  ThresholdResult result{out, held_out.outcomes.size()};
  std::vector<std::string> shortfalls;
  for (const int64_t label : labels) {
    const int64_t units = count_independent(dataset, images, held_out.outcomes, label, is_sensitivity);
    if (units < tasks::images_needed_for(wanted)) {
      shortfalls.push_back(fmt::format("a {} of {} needs {} validation {} {} the class {:?}, and there are {}",
                                       is_sensitivity ? "sensitivity" : "specificity", wanted,
                                       tasks::images_needed_for(wanted), dataset.groups.empty() ? "images" : "groups",
                                       is_sensitivity ? "with" : "without", held_out.classes[label], units));
      continue;
    }
    const double threshold = tasks::threshold_for(held_out.outcomes, label, is_sensitivity, wanted, units);
    classifier.calibration->thresholds[label].fill_(threshold);
    result.thresholds.push_back(describe_threshold(held_out, label, threshold));
  }
  if (result.thresholds.empty())
    throw Error("{}; give --data with more new images in a val split, or train with a larger --val-fraction",
                shortfalls.front());
  for (const std::string& shortfall : shortfalls) warn(shortfall + ", so its threshold stays");

  classifier.provenance.add_choosers(dataset, images);
  if (out.filename() == store::kBestModelFile) rescore_run(io::folder_of(out), classifier, dataset, choosers, scoring);
  classifier.save(out);
  return result;
}

}  // namespace flashcaps::api
