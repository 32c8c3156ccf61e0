#include "api/loaded_model.h"
#include "eval/probes.h"
#include "eval/stress_tests.h"
#include "ops/support.h"

namespace flashcaps::api {
namespace {

EvalResult score_classifier(const EvalRequest& request, const store::Classifier& classifier,
                            const data::Dataset& dataset, const eval::Selection& selection, int64_t batch_size,
                            at::Device device) {
  const std::vector<data::Subset>& subsets = selection.subsets;
  const eval::Subject subject{classifier, subsets, eval::match_classes(dataset, subsets, classifier.classes()),
                              batch_size, device};

  eval::Evaluation scored;
  data::RangeWatch range(classifier.preprocessing);
  for (const data::Subset& subset : subsets) {
    classifier.preprocessing.require_channels(dataset, subset);
    for (const int64_t row : subset.rows) range.add(subset.split->samples[row].facts());
    scored.add(classifier, subset, {subject.batch_size, device, subject.class_map});
  }
  const tasks::Metrics metrics = scored.metrics(*classifier.task, data::groups_of(subsets)).value_or(tasks::Metrics());
  range.report();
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
  if (request.pairs) result.pairs = eval::score_pairs(subject);
  if (request.robustness) result.robustness = eval::score_robustness(subject);
  return result;
}

}  // namespace

EvalResult evaluate(const EvalRequest& request) {
  return LoadedModel(request.model, request.compute).evaluate(request);
}

EvalResult LoadedModel::evaluate(const EvalRequest& request) const {
  const ops::NoAutocast in_fp32;
  const store::Classifier& classifier = classifier_;
  if (request.pairs || request.robustness)
    classifier.task->require_supervised(request.pairs ? "--pairs" : "--robustness");
  const search::Embedder embedder(classifier, request.features, batch_size_, device_);
  const data::Dataset dataset =
      data::load_dataset(request.data, classifier.load_options(request.reading.settings, request.reading.strict));
  const eval::Selection selection =
      eval::Selector(dataset, classifier.provenance).to_score(request.split, request.limit);
  const bool labelled = classifier.task->is_supervised();
  EvalResult result = labelled ? score_classifier(request, classifier, dataset, selection, batch_size_, device_)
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
