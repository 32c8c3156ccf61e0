#include "api/api.h"
#include "base/errors.h"
#include "train/compute.h"
#include "train/evaluate.h"

namespace flashcaps::api {
namespace {

using NamedSubsets = std::map<std::string, data::Subset>;

// The data's own splits; and if the model was trained on one of them, the parts that its run made of it.
struct Candidates {
  NamedSubsets subsets;
  data::Subset trained_on;
  std::string preferred;
};

Candidates find_candidates(const data::Dataset& dataset, const train::Provenance& provenance) {
  Candidates found;
  for (const auto& [name, split] : dataset.splits) found.subsets[name] = data::Subset::whole(split);
  for (const auto& [name, split] : dataset.splits) {
    if (split.fingerprint() != provenance.fingerprint) continue;
    const data::Division division = data::divide(split, provenance.split);
    found.trained_on = division.train;
    if (dataset.splits.size() == 1) found.subsets.clear();
    found.subsets["train"] = division.train;
    if (division.val.size() > 0) found.subsets.try_emplace("val", division.val);
    if (division.test.size() > 0) found.subsets.try_emplace("test", division.test);
  }
  const bool own_data = found.trained_on.split != nullptr;
  found.preferred = found.subsets.contains("test") ? "test" : own_data && found.subsets.contains("val") ? "val" : "all";
  return found;
}

std::vector<data::Subset> choose(const data::Dataset& dataset, const Candidates& candidates, const std::string& name) {
  if (candidates.subsets.contains(name)) return {candidates.subsets.at(name)};
  if (name != "all") {
    std::vector<std::string> names{"all"};
    for (const auto& [known, subset] : candidates.subsets) names.push_back(known);
    throw unknown_name("split", name, names);
  }
  std::vector<data::Subset> all;
  for (const auto& [known, split] : dataset.splits) all.push_back(data::Subset::whole(split));
  return all;
}

// A seeded sample of `limit` images in all, shared between the subsets by their sizes.
void apply_limit(std::vector<data::Subset>& subsets, int64_t limit) {
  int64_t images = 0;
  for (const data::Subset& subset : subsets) images += subset.size();
  if (limit == 0 || limit >= images) return;
  for (data::Subset& subset : subsets) {
    const int64_t share = limit * subset.size() / images;
    images -= subset.size();
    limit -= share;
    subset = share > 0 ? data::sample(subset, share, 0) : data::Subset{subset.split};
  }
}

// Classes are matched by name. Only those that occur in `subset` need to be known to the model.
std::vector<int64_t> match_classes(const data::Dataset& dataset, const data::Subset& subset,
                                   const train::Classifier& classifier) {
  std::vector<int64_t> class_map;
  for (const std::string& name : dataset.classes) {
    class_map.push_back(std::ranges::find(classifier.classes, name) - classifier.classes.begin());
  }
  for (const int64_t row : subset.rows) {
    const int64_t label = subset.split->labels[row];
    if (class_map[label] < std::ssize(classifier.classes)) continue;
    throw Error("the data has the class '{}', which the model does not know; its {} classes start with '{}'",
                dataset.classes[label], classifier.classes.size(), classifier.classes.front());
  }
  return class_map;
}

}  // namespace

Json eval(const EvalRequest& request) {
  const at::Device device = train::start_compute(request.compute.device, request.compute.threads);
  const auto classifier = train::Classifier::load(request.model, device);
  const data::Dataset dataset = data::load_dataset(request.data);
  const Candidates candidates = find_candidates(dataset, classifier.provenance);
  const std::string name = request.split.value_or(candidates.preferred);
  std::vector<data::Subset> subsets = choose(dataset, candidates, name);
  apply_limit(subsets, request.limit);

  int64_t count = 0;
  int64_t correct = 0;
  int64_t seen_in_training = 0;
  for (const data::Subset& subset : subsets) {
    const train::Tally tally = train::evaluate(
        classifier, subset, {request.compute.batch_size, device, match_classes(dataset, subset, classifier)});
    count += tally.count();
    correct += tally.correct();
    if (subset.split != candidates.trained_on.split) continue;
    for (const int64_t row : subset.rows)
      seen_in_training += std::ranges::binary_search(candidates.trained_on.rows, row) ? 1 : 0;
  }
  if (seen_in_training > 0) {
    warn(fmt::format("{} of these {} images are training images of the model, so the score flatters it",
                     seen_in_training, count));
  }
  return {{"accuracy", static_cast<double>(correct) / static_cast<double>(count)}, {"count", count}, {"split", name}};
}

}  // namespace flashcaps::api
