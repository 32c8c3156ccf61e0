#include "eval/folds.h"

#include "store/feature_cache.h"

namespace flashcaps::eval {

Scoring Scoring::of(const store::Classifier& classifier, const data::Dataset& dataset,
                    const std::optional<std::string>& split, int64_t limit) {
  using data::PriorUse;
  if (classifier.folds.empty()) {
    const Selection selection = Selector(dataset, classifier.provenance).to_score(split, limit);
    return {selection, {{&classifier, selection.subsets}}};
  }
  const Selector of_the_data(dataset, {});
  Scoring scoring{of_the_data.take(split.value_or(of_the_data.has("test") ? "test" : "all"), limit)};
  std::vector<store::Recognition> known;
  for (const store::Classifier& fold : classifier.folds) {
    known.push_back(fold.provenance.recognise(dataset));
    scoring.parts.push_back({&fold, {}});
  }
  scoring.parts.push_back({&classifier, {}});

  Selection& selection = scoring.selection;
  for (data::Subset& subset : selection.subsets) {
    for (auto& [model, own] : scoring.parts) own.push_back({subset.split});
    for (const int64_t row : std::exchange(subset.rows, {})) {
      const auto use_by = [&](const store::Recognition& fold) { return fold.of(subset.split->samples[row]); };
      const auto [least, most] = std::ranges::minmax_element(known, {}, use_by);
      if (!data::can_be_held_out(use_by(*least))) {
        ++selection.seen;
        continue;
      }
      // The fold that tested on it, before one that knows nothing of it.
      const auto tester = std::ranges::find(known, PriorUse::kTested, use_by);
      const auto fold = tester != known.end() ? tester : least;
      const bool is_new = use_by(*most) == use_by(*fold);
      scoring.parts[is_new ? known.size() : fold - known.begin()].second.back().rows.push_back(row);
      subset.rows.push_back(row);
      selection.chose_epoch += use_by(is_new ? *most : *fold) == PriorUse::kChose ? 1 : 0;
      if (!is_new) selection.folds = std::ssize(known);
    }
  }
  if (selection.size() == 0)
    throw Error("every fold has learnt from all {} of these images, so none is left to score", selection.seen);
  return scoring;
}

template <class Result>
Result Scoring::score(const data::Dataset& dataset, const EvalOptions& options) const {
  const io::CacheUse one_for_all_parts;
  Result all;
  for (const auto& [model, subsets] : parts) {
    if (data::size_of(subsets) == 0) continue;
    EvalOptions own = parts.size() == 1 ? options.on(selection) : options;
    own.features = store::FeatureCache::to_predict(*model, options.device, selection.size());
    all.add(Result::of(*model, dataset, subsets, own));
  }
  return all;
}

Predictions Scoring::predict(const data::Dataset& dataset, const EvalOptions& options) const {
  return score<Predictions>(dataset, options);
}

Measurement Scoring::measure(const data::Dataset& dataset, const EvalOptions& options) const {
  return score<Measurement>(dataset, options);
}

}  // namespace flashcaps::eval
