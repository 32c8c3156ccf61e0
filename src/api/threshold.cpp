#include <ATen/ATen.h>

#include <set>

#include "api/api.h"
#include "base/text.h"
#include "devices/compute.h"
#include "eval/predictions.h"
#include "eval/selection.h"
#include "eval/thresholds.h"
#include "store/run_folder.h"

namespace flashcaps::api {
namespace {

std::vector<int64_t> labels_to_choose_for(const store::Classifier& classifier,
                                          const std::optional<std::string>& asked) {
  const std::vector<std::string>& classes = classifier.classes();
  if (!classifier.task->has_several_labels() && classes.size() != 2)
    throw Error("a threshold needs a model of two classes or of several labels, and this one has {} classes",
                classes.size());
  if (!classifier.calibration)
    throw Error("a threshold needs probabilities, which only a run with validation images has");
  if (!asked && !classifier.task->has_several_labels()) {
    if (std::set<std::string>{"1", "true", "yes", "positive"}.contains(lower_case(classes[1]))) return {1};
    throw UsageError("say which class is the positive one, {:?} or {:?}, with --label", classes[0], classes[1]);
  }
  std::vector<int64_t> labels;
  for (int64_t label = 0; label < std::ssize(classes); ++label) {
    if (!asked || classes[label] == *asked) labels.push_back(label);
  }
  if (labels.empty()) throw unknown_name("class", asked.value_or(""), classes);
  return labels;
}

ChosenThreshold describe_threshold(const eval::Predictions& held_out, int64_t label, double threshold) {
  std::array<std::array<double, 2>, 2> counts{};  // By truth and by prediction.
  for (int64_t image = 0; image < held_out.outcomes.size(); ++image)
    ++counts.at(held_out.outcomes.has(image, label) ? 1 : 0)
          .at(held_out.outcomes.probability(image, label) >= threshold ? 1 : 0);
  return {held_out.classes[label], threshold, counts[1][1] / std::max(1.0, counts[1][0] + counts[1][1]),
          counts[0][0] / std::max(1.0, counts[0][0] + counts[0][1])};
}

}  // namespace

ThresholdResult choose_thresholds(const ThresholdRequest& request) {
  if (request.sensitivity.has_value() == request.specificity.has_value())
    throw UsageError("give one of --sensitivity and --specificity");
  const double wanted = request.sensitivity.value_or(request.specificity.value_or(0));
  if (!(wanted > 0 && wanted <= 1))
    throw UsageError("a sensitivity or specificity is above 0 and at most 1, such as 0.95");
  const at::Device device = devices::start_compute(request.compute.device, request.compute.threads);
  auto classifier = store::Classifier::load(request.model, device);
  const std::vector<int64_t> labels = labels_to_choose_for(classifier, request.label);
  const Path out = request.out.value_or(
      std::filesystem::is_directory(request.model) ? request.model / store::kBestModelFile : request.model);
  store::require_room_for_model(out);

  const data::Dataset dataset =
      data::load_dataset(request.data, classifier.load_options(request.reading.settings, request.reading.strict));
  const eval::Selector selector(dataset, classifier.provenance);
  if (!selector.has("val"))
    throw Error("{} has no validation images of this model, and test images must not choose a threshold", request.data);
  const auto held_out = eval::Predictions::of(classifier, dataset, selector.to_score("val", 0).subsets,
                                              {request.compute.batch_size, device});

  at::Tensor& thresholds = classifier.calibration.value().thresholds;
  if (!classifier.task->has_several_labels()) thresholds = at::full({2}, 2.0F, device);
  ThresholdResult result{out, held_out.outcomes.size()};
  for (const int64_t label : labels) {
    const std::optional<double> threshold =
        eval::threshold_for(held_out.outcomes, label, request.sensitivity.has_value(), wanted);
    if (!threshold) {
      const std::string lack = fmt::format("{} validation image has the class {:?}",
                                           request.sensitivity ? "no" : "every", held_out.classes[label]);
      if (labels.size() == 1) throw Error("{}", lack);
      warn(lack + ", so its threshold stays");
      continue;
    }
    thresholds[label].fill_(*threshold);
    result.thresholds.push_back(describe_threshold(held_out, label, *threshold));
  }
  classifier.save(out);
  return result;
}

}  // namespace flashcaps::api
