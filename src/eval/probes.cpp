#include "eval/probes.h"

#include <ATen/ATen.h>

#include <set>

#include "search/readout.h"

namespace flashcaps::eval {
namespace {

constexpr int64_t kFolds = 5;

template <class Value>
std::vector<int64_t> of_samples(const std::vector<data::Subset>& subsets, const Value& value) {
  std::vector<int64_t> values;
  for (const data::Subset& subset : subsets) {
    for (const int64_t row : subset.rows) values.push_back(value(subset.split->samples[row]));
  }
  return values;
}

search::Examples examples_of(const search::Embedder& embedder, const data::Dataset& dataset,
                             const std::vector<data::Subset>& subsets) {
  return {embedder(dataset, subsets).vectors,
          at::tensor(of_samples(subsets, [](const data::Sample& sample) { return sample.label; })),
          std::ssize(dataset.classes)};
}

// Each image's fold. A group stays together, as do the copies of an image.
at::Tensor folds_of(const data::Dataset& dataset, const std::vector<data::Subset>& subsets) {
  std::vector<int64_t> keys =
      of_samples(subsets, [&](const data::Sample& sample) { return data::unit_key(sample, dataset.copy_sets()); });
  const std::set<int64_t> distinct(keys.begin(), keys.end());
  if (distinct.size() < 2) throw Error("the probes need two or more different images or groups");
  std::map<int64_t, int64_t> folds;
  for (const int64_t key : Random(0).shuffled({distinct.begin(), distinct.end()}))
    folds.emplace(key, std::ssize(folds) % kFolds);
  for (int64_t& key : keys) key = folds[key];
  return at::tensor(keys);
}

using Readout = at::Tensor (*)(const search::Examples&, const at::Tensor&);

at::Tensor cross_validate(Readout readout, const search::Examples& all, const at::Tensor& folds) {
  const at::Tensor scores = at::empty({all.labels.size(0), all.classes});
  for (int64_t fold = 0; fold <= folds.max().item<int64_t>(); ++fold) {
    const at::Tensor held = (folds == fold).nonzero().flatten();
    const at::Tensor rest = (folds != fold).nonzero().flatten();
    const search::Examples fitted{all.vectors.index_select(0, rest), all.labels.index_select(0, rest), all.classes};
    scores.index_copy_(0, held, readout(fitted, all.vectors.index_select(0, held)));
  }
  return scores;
}

}  // namespace

Probes score_probes(const search::Embedder& embedder, const data::Dataset& dataset, const Selection& scored,
                    int64_t limit) {
  if (dataset.has_several_labels()) throw Error("the probes need one label an image, and this data has several");
  const search::Examples held_out = examples_of(embedder, dataset, scored.subsets);
  std::optional<search::Examples> training;
  if (scored.split != "all" && scored.split != "train" && scored.folds == 0 && scored.training.size() > 0)
    training = examples_of(embedder, dataset, {data::stratified_sample(scored.training, limit, 0)});
  const auto score = [&](Readout readout) {
    const at::Tensor scores = training ? readout(*training, held_out.vectors)
                                       : cross_validate(readout, held_out, folds_of(dataset, scored.subsets));
    tasks::Outcomes outcomes{.classes = held_out.classes, .groups = data::groups_of(scored.subsets)};
    outcomes.add(scores, held_out.labels, scores.argmax(1));
    return tasks::measure(outcomes);
  };
  const tasks::Metrics linear = score(search::linear_probe);
  return {{embedder.features(), score(search::neighbor_votes).accuracy, linear.accuracy, search::kVotingNeighbors,
           training ? std::optional(training->labels.size(0)) : std::nullopt},
          linear};
}

}  // namespace flashcaps::eval
