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
  int64_t trained_on = 0;
  for (const data::Subset& subset : subsets) {
    classifier.preprocessing.require_channels(dataset, subset);
    for (const int64_t row : subset.rows) range.add(subset.split->samples[row].facts());
    trained_on += classifier.provenance.count_trained_on(subset);
    scored.add(classifier, subset, {probe.batch_size, device, probe.class_map});
  }
  const train::Metrics metrics = scored.metrics();
  range.report();
  if (trained_on > 0) {
    warn(fmt::format(
        "{} of these {} images are training images of the model, or identical to one, so the score flatters it",
        trained_on, metrics.count));
  }
  if (const auto only = metrics.only_prediction()) {
    warn(fmt::format("the model predicts {:?} for every image; train for longer, or with --set balance=on",
                     classifier.classes[*only]));
  }
  Json result{{"split", selection.split}};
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
  const Selection selection = select_images(dataset, classifier.provenance, request.split, request.limit);
  const bool labelled = !classifier.classes.empty();
  Json result = labelled ? score_classifier(request, classifier, dataset, selection, device)
                         : Json{{"split", selection.split}, {"mass", Json::array()}};
  if (labelled && !request.probes && !request.features) return result;
  const Readouts readouts = score_readouts(embedder, dataset, selection, request.limit);
  if (!labelled) {
    note("the model was trained without labels, so the scores are a linear probe's");
    result.update(readouts.linear.to_json(dataset.classes));
  }
  result["probes"] = readouts.to_json(embedder.features());
  return result;
}

}  // namespace flashcaps::api
