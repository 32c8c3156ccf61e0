#include "api/changes.h"

#include <ATen/ATen.h>

#include "data/labels.h"
#include "tasks/losses.h"

namespace flashcaps::api {
namespace {

using Labels = tasks::Outcomes::Labels;

// By the samples' numbers, what the earlier model says of those images that it can judge fairly. For one that it has
// learnt from, that is what its cross-validation said.
std::map<int32_t, Labels> fair_answers(const store::Classifier& earlier, const store::Recognition& known,
                                       const data::Subset& images, const eval::EvalOptions& options) {
  const store::CrossValidation& validation = earlier.provenance.cross_validation;
  const tasks::Task& task = *earlier.task;
  std::map<int32_t, Labels> answers;
  const auto add = [&](std::span<const int64_t> rows, const at::Tensor& predicted) {
    tasks::Outcomes listed = task.outcomes(false, {});
    listed.add(predicted, predicted, predicted);
    for (size_t at = 0; at < rows.size(); ++at) answers[images.split->samples[rows[at]].number] = listed.predicted[at];
  };
  const data::Subset validated = images.where([&](const data::Sample& sample) { return validation.has(sample); });
  if (validated.size() > 0 && earlier.calibration) {
    const at::Tensor logits = validation.logits_of(*images.split, validated.rows).to(options.device);
    const at::Tensor no_directions = logits.new_zeros({logits.size(0), earlier.calibration->class_means.size(1)});
    add(validated.rows, earlier.decide(task.scores_of(logits),
                                       task.calibrated(*earlier.calibration, {logits, no_directions}).probabilities));
  }
  const data::Subset unseen = images.where([&](const data::Sample& sample) {
    return data::can_be_held_out(known.of(sample)) && earlier.preprocessing.takes_channels(sample.facts().channels);
  });
  data::for_each_batch(
      unseen, options.batch_size, earlier.preprocessing, options.device, [&](const data::Batch& batch) {
        options.after_batch();
        add(batch.rows, earlier.judge(eval::features_of(earlier, *unseen.split, batch, options)).predicted);
      });
  return answers;
}

}  // namespace

std::optional<Changes> changes_since(const store::Classifier& earlier, const data::Dataset& dataset,
                                     const data::Subset& learnt, const eval::Selection& held_out,
                                     const eval::Predictions& now, const eval::EvalOptions& options) {
  const at::NoGradGuard no_grad;
  const std::vector<int64_t> positions = data::match_labels(earlier.classes(), now.classes);
  if (!earlier.task->answers_with_classes() || std::ranges::count(positions, -1) == std::ssize(positions) ||
      earlier.task->kind.classes_compete == now.outcomes.has_several_labels)
    return std::nullopt;
  const auto is_old = [&](int64_t label) { return std::ranges::count(positions, label) > 0; };
  Changes changes;
  for (size_t label = 0; label < positions.size(); ++label) {
    if (positions[label] < 0) changes.gone_classes.push_back(earlier.classes()[label]);
  }
  for (int64_t label = 0; label < std::ssize(now.classes); ++label) {
    if (!is_old(label)) changes.new_classes.push_back(now.classes[label]);
  }
  const store::Recognition known = earlier.provenance.recognise(dataset);
  changes.new_images = known.unseen(learnt).size();
  changes.gone_images = std::max<int64_t>(
      0, earlier.provenance.count_learnt() - std::ranges::count(known.prior_uses, data::PriorUse::kLearnt));
  if (held_out.learnt > 0) return changes;

  const std::map<int32_t, Labels> answers = fair_answers(earlier, known, held_out.subsets.front(), options);
  const tasks::Outcomes after = now.outcomes.where([&](int64_t image) { return answers.contains(now.samples[image]); });
  changes.count = after.size();
  if (changes.count == 0) return changes;

  // One more class stands for all that have gone.
  tasks::Outcomes before{after.classes + 1, after.has_several_labels};
  before.truth = after.truth;
  before.ranking.resize(before.classes * after.size());
  for (const int32_t sample : now.samples) {
    if (!answers.contains(sample)) continue;
    std::set<int32_t> labels;
    for (const int32_t label : answers.at(sample))
      labels.insert(static_cast<int32_t>(positions[label] < 0 ? after.classes : positions[label]));
    before.predicted.emplace_back(labels.begin(), labels.end());
  }
  const tasks::Metrics was = tasks::measure(before, false), is = tasks::measure(after, false);
  changes.accuracy_before = was.accuracy;
  changes.accuracy_after = is.accuracy;
  for (int64_t label = 0; label < after.classes; ++label) {
    const auto if_old = [&](double score) { return is_old(label) ? std::optional(score) : std::nullopt; };
    changes.per_class.push_back({now.classes[label], is.classes[label].count, if_old(was.classes[label].recall),
                                 is.classes[label].recall, if_old(was.classes[label].f1), is.classes[label].f1});
  }
  return changes;
}

}  // namespace flashcaps::api
