#include "api/loaded_model.h"
#include "base/host.h"
#include "eval/folds.h"
#include "eval/groups.h"
#include "eval/probes.h"
#include "eval/stress_tests.h"
#include "ops/support.h"

namespace flashcaps::api {
namespace {

EvalResult score_classifier(const EvalRequest& request, const store::Classifier& classifier,
                            const data::Dataset& dataset, const eval::Scoring& scoring, int64_t batch_size,
                            at::Device device) {
  const eval::Selection& selection = scoring.selection;
  const std::vector<data::Subset>& subsets = selection.subsets;
  const eval::Subject subject{classifier, subsets, eval::match_classes(dataset, subsets, classifier.classes()),
                              batch_size, device};

  const auto predictions_file =
      request.predictions ? std::optional(eval::predictions_output(*request.predictions)) : std::nullopt;
  const auto curves_file = request.curves ? std::optional(eval::curves_output(*request.curves)) : std::nullopt;

  const auto scored = scoring.predict(dataset, {batch_size, device, {}, check_interrupt});
  const tasks::Metrics metrics = tasks::measure(scored.outcomes);
  data::RangeWatch range(classifier.preprocessing);
  for (const data::Subset& subset : subsets) {
    for (const data::Sample& sample : subset.samples()) range.add(sample.facts());
  }
  range.report();
  std::vector<std::string> absent;
  for (size_t label = 0; label < metrics.classes.size(); ++label) {
    if (metrics.classes[label].count == 0) absent.push_back(classifier.classes()[label]);
  }
  if (!absent.empty()) {
    warn(fmt::format("{} classes, such as {:?}, are on none of these images, so {}", absent.size(), absent.front(),
                     metrics.micro_f1 ? "they count as 0 in the mean average precision and the macro F1"
                                      : "there are no means over classes"));
  }
  if (selection.learnt > 0) {
    warn(fmt::format(
        "{} of these {} images are training images of the model, or copies of one, so the score flatters it",
        selection.learnt, metrics.count));
  }
  if (const auto only = metrics.only_prediction()) {
    warn(fmt::format("the model predicts {:?} for every image; train for longer, or with --set balance=on",
                     classifier.classes()[*only]));
  }
  EvalResult result{selection, classifier.classes(), metrics, eval::count_carrying_parents(subject)};
  result.groups = eval::score_groups(classifier, scored.outcomes);
  if (predictions_file) eval::write_predictions(*predictions_file, scored);
  if (request.gives_predictions) result.predictions = scored.by_column();
  if (curves_file || request.gives_curves) {
    constexpr int64_t kMostCuts = 1000;
    std::vector<tasks::Curves> curves = tasks::curves_of(scored.outcomes, scored.classes, kMostCuts);
    if (curves_file) eval::write_curves(*curves_file, curves);
    if (request.gives_curves) result.curves = std::move(curves);
  }
  if (request.pairs) result.pairs = eval::score_pairs(subject);
  if (request.robustness) result.robustness = eval::score_robustness(subject);
  return result;
}

EvalResult score_measured_task(const EvalRequest& request, const data::Dataset& dataset, const eval::Scoring& scoring,
                               const eval::EvalOptions& options) {
  const auto file = request.predictions ? std::optional(eval::predictions_output(*request.predictions)) : std::nullopt;
  const eval::Measurement measurement = scoring.measure(dataset, options);
  if (scoring.selection.learnt > 0)
    warn(fmt::format("{} of these images are training images of the model, so the score flatters it",
                     scoring.selection.learnt));
  if (file) measurement.write(*file);
  EvalResult result{
      .caveats = scoring.selection, .classes = measurement.task->classes, .figures = measurement.figures()};
  if (request.gives_predictions) result.predictions = measurement.by_column();
  return result;
}

}  // namespace

EvalResult evaluate(const EvalRequest& request) {
  return LoadedModel(request.model, request.compute).evaluate(request);
}

EvalResult LoadedModel::evaluate(const EvalRequest& request) const {
  const ops::NoAutocast in_fp32;
  const store::Classifier& classifier = classifier_;
  if ((request.pairs || request.robustness) && classifier.preprocessing.takes_signals())
    throw UsageError("--pairs and --robustness are for images, and the model takes signals");
  if (request.pairs || request.robustness)
    classifier.task->require(tasks::Need::kOneAnswer, request.pairs ? "--pairs" : "--robustness");
  if (request.predictions || request.curves || request.gives_predictions || request.gives_curves)
    classifier.task->require(tasks::Need::kAnswers, "a table of predictions or curves");
  if (request.pairs || request.robustness || request.probes || request.features)
    classifier.require_one_model(request.pairs ? "--pairs" : request.robustness ? "--robustness" : "--probes");
  if (classifier.task->kind.is_measured &&
      (request.curves || request.gives_curves || request.probes || request.features))
    classifier.task->require(tasks::Need::kClasses, request.probes || request.features ? "--probes" : "--curves");
  const io::CacheUse cache;
  const search::Embedder embedder(classifier, request.features, batch_size_, device_);
  const data::Dataset dataset =
      data::load_dataset(request.data, classifier.load_options(request.reading.settings, request.reading.strict));
  const auto scoring = eval::Scoring::of(classifier, dataset, request.split, request.limit);
  const eval::Selection& selection = scoring.selection;
  if (selection.folds > 0 && (request.pairs || request.robustness))
    throw Error("{} needs images that the model has not learnt from; give other data, or train with --test-fraction",
                request.pairs ? "--pairs" : "--robustness");
  if (classifier.task->kind.is_measured)
    return score_measured_task(request, dataset, scoring, {batch_size_, device_, {}, check_interrupt});
  const bool labelled = !classifier.task->kind.is_judged_by_probes;
  EvalResult result = labelled ? score_classifier(request, classifier, dataset, scoring, batch_size_, device_)
                               : EvalResult{selection, dataset.classes};
  if (labelled && !request.probes && !request.features) return result;
  const eval::Probes probes = eval::score_probes(embedder, dataset, selection, request.limit);
  if (!labelled) {
    note("the model was trained without labels, so the scores are a linear probe's");
    result.metrics = probes.linear;
  }
  result.probes = probes.scores;
  return result;
}

}  // namespace flashcaps::api
