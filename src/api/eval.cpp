#include "api/api.h"
#include "api/readouts.h"
#include "train/compute.h"
#include "train/probes.h"

namespace flashcaps::api {
namespace {

Json score_classifier(const EvalRequest& request, const train::Classifier& classifier, const data::Dataset& dataset,
                      const Selection& selection, at::Device device) {
  const std::vector<data::Subset>& subsets = selection.subsets;
  const train::Probe probe{classifier, subsets, match_classes(dataset, subsets, classifier.classes),
                           request.compute.batch_size, device};

  train::Evaluation scored;
  data::RangeWatch range(classifier.preprocessing);
  for (const data::Subset& subset : subsets) {
    classifier.preprocessing.require_channels(dataset, subset);
    for (const int64_t row : subset.rows) range.add(subset.split->samples[row].facts());
    scored.add(classifier, subset, {probe.batch_size, device, probe.class_map});
  }
  const train::Metrics metrics = scored.metrics(data::groups_of(subsets));
  range.report();
  if (selection.learnt > 0) {
    warn(fmt::format(
        "{} of these {} images are training images of the model, or copies of one, so the score flatters it",
        selection.learnt, metrics.count));
  }
  if (const auto only = metrics.only_prediction()) {
    warn(fmt::format("the model predicts {:?} for every image; train for longer, or with --set balance=on",
                     classifier.classes[*only]));
  }
  Json result = selection.to_json();
  if (request.pairs) {
    result.update(train::score_pairs(probe));
    result["singles"] = metrics.to_json(classifier.classes);
  } else {
    result.update(metrics.to_json(classifier.classes));
  }
  result["mass"] = train::count_carrying_parents(probe);
  if (request.robustness) result["robustness"] = train::score_robustness(probe);
  return result;
}

}  // namespace

Json eval(const EvalRequest& request) {
  const at::Device device = train::start_compute(request.compute.device, request.compute.threads);
  const auto classifier = train::Classifier::load(request.model, device);
  if (request.pairs || request.robustness) classifier.require_classes(request.pairs ? "--pairs" : "--robustness");
  const search::Embedder embedder(classifier, request.features, request.compute.batch_size, device);
  const data::Dataset dataset =
      data::load_dataset(request.data, classifier.load_options(request.reading.settings, request.reading.strict));
  const Selection selection = Selector(dataset, classifier.provenance).to_score(request.split, request.limit);
  const bool labelled = !classifier.classes.empty();
  Json result = labelled ? score_classifier(request, classifier, dataset, selection, device) : selection.to_json();
  if (labelled && !request.probes && !request.features) return result;
  const Readouts readouts = score_readouts(embedder, dataset, selection, request.limit);
  if (!labelled) {
    note("the model was trained without labels, so the scores are a linear probe's");
    result["mass"] = Json::array();
    result.update(readouts.linear.to_json(dataset.classes));
  }
  result["probes"] = readouts.to_json(embedder.features());
  return result;
}

}  // namespace flashcaps::api
