#include "train/cross_fit.h"

#include <ATen/core/grad_mode.h>

#include <set>

#include "base/host.h"
#include "models/heads/depths.h"
#include "ops/conv2d/inference.h"
#include "ops/support.h"
#include "tasks/losses.h"
#include "tasks/measured.h"
#include "tasks/metrics.h"
#include "train/fold_fit.h"
#include "train/plan.h"
#include "train/ridge.h"

namespace flashcaps::train {
namespace {

constexpr int64_t kCrossFolds = 5;
constexpr int64_t kMostHeldOutLogits = 4'000'000;

// Without folds, the first of each list is taken. A penalty is relative to the mean square length of the features.
constexpr std::array kPenalties{0.3, 0.003, 0.01, 0.03, 0.1, 1.0, 3.0};
// The routed term's spread, beside that of the linear one. It is never zero, so that the maps always mean something.
constexpr std::array kRoutedSpreads{0.5, 0.25, 1.0, 2.0};
// From targets of 0 and 1 to logits.
constexpr double kUsualSteepness = 8;
constexpr double kMostSteepness = 20;

struct Mixture {
  double linear = kUsualSteepness;
  double routed = kRoutedSpreads.front();
};

class CrossFit : public FoldFit {
 public:
  CrossFit(const Plan& plan, const config::Options& options)
      : FoldFit(plan, options),
        task_(*plan.classifier.task),
        head_(dynamic_cast<const models::DepthsHead&>(*plan.classifier.model->head)) {}

  CrossFitted run() const {
    const at::NoGradGuard no_grad;
    const at::Tensor wholes = standardise(head_);
    const auto [penalty, linear] = choose_penalty(wholes);
    std::vector<at::Tensor> logits = folds_.count > 0 ? held_out_routed_logits() : std::vector<at::Tensor>();
    const Mixture mixture = logits.empty() ? Mixture() : choose_mixture(linear, logits.back());
    for (at::Tensor& routed : logits) routed = mixture.linear * linear + mixture.routed * routed;
    const ops::Affine solved = ridge(wholes, at::arange(images_.size()), {penalty}).front();
    head_.linear_weight.value.copy_(mixture.linear * solved.weight);
    head_.linear_bias.value.copy_(mixture.linear * solved.bias);
    head_.routed_share.value.fill_(mixture.routed);
    return {logits, logits.empty() ? LearningCurve() : learning_curve(wholes, penalty, linear)};
  }

 private:
  int64_t classes() const { return std::ssize(task_.classes); }

  // On all views of these images. Its outputs are near ±0.5, so that zero is the border for any task.
  std::vector<ops::Affine> ridge(const at::Tensor& wholes, const at::Tensor& positions,
                                 at::ArrayRef<double> penalties) const {
    const int64_t views = wholes.size(0);
    const at::Tensor present = tasks::indicators(targets_.index_select(0, positions), classes());
    const at::Tensor rarity = (present * (present.sum(0).mean() / present.sum(0).clamp_min(1))).amax(1);
    const at::Tensor weights = options_.balance ? rarity.where(rarity > 0, 1) : at::ones_like(rarity);
    std::vector<double> absolute = penalties.vec();
    for (double& penalty : absolute) penalty *= static_cast<double>(wholes.size(2));
    return fit_ridge(wholes.index_select(1, positions).flatten(0, 1), (present - 0.5).repeat({views, 1}),
                     weights.repeat(views) / views, absolute);
  }

  // With the linear term's outputs for the scored images, each from the other folds. Of many images, the first folds
  // are enough to choose by.
  std::pair<double, at::Tensor> choose_penalty(const at::Tensor& wholes) const {
    constexpr int64_t kEnoughToChoose = 200;
    if (folds_.count == 0) return {kPenalties.front(), {}};
    std::vector<double> penalties(kPenalties.begin(), kPenalties.end());
    const at::Tensor wanted = tasks::indicators(targets_.index_select(0, folds_.scored), classes()) - 0.5;
    at::Tensor outputs = wanted.repeat({std::ssize(penalties), 1, 1});
    for (int64_t fold = 0, seen = 0; fold < folds_.count; ++fold) {
      const at::Tensor own = scored_in(fold);
      const at::Tensor held_out = wholes[0].index_select(0, folds_.scored.index_select(0, own));
      for (int64_t at = 0;
           const ops::Affine& fit : ridge(wholes, (folds_.of_images != fold).nonzero().flatten(), penalties))
        outputs[at++].index_copy_(0, own, ops::linear(held_out, fit.weight, fit.bias));
      seen += own.size(0);
      if (seen < kEnoughToChoose && fold + 1 < folds_.count) continue;
      const auto best = (outputs - wanted).square().sum({1, 2}).argmin().item<int64_t>();
      penalties = {penalties.at(best)};
      outputs = outputs.narrow(0, best, 1);
    }
    return {penalties.front(), outputs[0]};
  }

  // `of_all` are the outputs that choose_penalty() gave.
  LearningCurve learning_curve(const at::Tensor& wholes, double penalty, const at::Tensor& of_all) const {
    const at::Tensor targets = targets_.index_select(0, folds_.scored);
    LearningCurve curve;
    for (const int64_t parts : {8, 4, 2, 1}) {
      const int64_t count = (images_.size() - images_.size() / folds_.count) / parts;
      if (count < classes() && parts > 1) continue;
      const at::Tensor outputs = of_all.clone();
      for (int64_t fold = 0; fold < folds_.count && parts > 1; ++fold) {
        const at::Tensor others = (folds_.of_images != fold).nonzero().flatten();
        data::Subset learnt{images_.split};
        for (const int64_t at : std::span(others.const_data_ptr<int64_t>(), others.size(0)))
          learnt.rows.push_back(images_.rows[at]);
        const at::Tensor positions = positions_of(data::stratified_sample(learnt, count, fold).rows);
        const ops::Affine fit = ridge(wholes, positions, {penalty}).front();
        const at::Tensor own = scored_in(fold);
        outputs.index_copy_(
            0, own, ops::linear(wholes[0].index_select(0, folds_.scored.index_select(0, own)), fit.weight, fit.bias));
      }
      tasks::Outcomes outcomes = task_.outcomes(false, {});
      outcomes.add(outputs, targets, task_.decide(task_.scores_of(outputs)));
      const tasks::Metrics metrics = tasks::measure(outcomes, false);
      curve.emplace_back(count, metrics.mean_average_precision.value_or(metrics.accuracy));
    }
    return curve;
  }

  std::vector<at::Tensor> held_out_routed_logits() const {
    nn::Parameters parameters;
    const models::PatchVotes votes(parameters, head_.channels, folds_.count * classes());
    return learn_each_fold(
        parameters, [&](const at::Tensor& features) { return votes(head_.patches_of(features), head_.patches); },
        [&](const at::Tensor& logits, const at::Tensor& targets) { return task_.cross_entropy(logits, targets, 0); },
        -1);
  }

  Mixture choose_mixture(const at::Tensor& linear, const at::Tensor& routed) const {
    const auto spread_of = [&](const at::Tensor& logits) {
      const at::Tensor telling = task_.kind.classes_compete ? logits - logits.mean(1, true) : logits;
      return (telling - telling.mean(0)).square().mean().sqrt().item<double>() + 1e-3;
    };
    const double to_equal_spread = spread_of(linear) / spread_of(routed);
    const at::Tensor targets = targets_.index_select(0, folds_.scored);
    // As if there had been one mistake more, since a few images that are all right would ask for certainty.
    const double smoothing = 1 / static_cast<double>(targets.size(0) + 2);
    Mixture best;
    double least = INFINITY;
    for (const double spread : kRoutedSpreads) {
      for (int notch = 0; notch < 16; ++notch) {
        const double steepness = kMostSteepness * std::pow(0.85, notch);
        const Mixture tried{steepness, steepness * spread * to_equal_spread};
        const auto loss =
            task_.cross_entropy(tried.linear * linear + tried.routed * routed, targets, smoothing).item<double>();
        if (loss < least) std::tie(least, best) = std::pair(loss, tried);
      }
    }
    return best;
  }

  const tasks::Task& task_;
  const models::DepthsHead& head_;
};

}  // namespace

CrossFolds CrossFolds::of(const data::Dataset& dataset, const data::Subset& images, const tasks::Task& task,
                          int64_t seed) {
  std::set<int64_t> units;
  for (const data::Sample& sample : images.samples()) units.insert(data::unit_key(sample, dataset.copy_sets()));
  const int64_t count = std::min(kCrossFolds, std::ssize(units));
  if (count < 2) return {};
  const at::Tensor by_row = at::zeros({images.split->size()}, at::kLong);
  const std::vector<data::PriorUse> none(dataset.size());
  for (int64_t fold = 1; fold < count; ++fold) {
    const data::Subset own =
        data::divide(images, {.seed = seed, .fold = Fold{fold + 1, count}}, dataset.copy_sets(), none).test;
    by_row.index_fill_(0, at::tensor(own.rows, at::kLong), fold);
  }
  const at::Tensor folds = by_row.index_select(0, at::tensor(images.rows));
  if (task.kind.is_measured) return {count, folds, at::arange(images.size())};
  const int64_t classes = std::ssize(task.classes);
  const at::Tensor present = tasks::indicators(task.targets(data::labels_at(*images.split, images.rows), {}), classes);
  const at::Tensor in_others = present.sum(0) - present.new_zeros({count, classes}).index_add_(0, folds, present);
  const at::Tensor fair = (~(present * (in_others == 0).index_select(0, folds)).any(1)).nonzero().flatten();
  if (fair.size(0) == 0) return {};
  const data::Subset all{nullptr, {fair.const_data_ptr<int64_t>(), fair.const_data_ptr<int64_t>() + fair.size(0)}};
  return {count, folds, at::tensor(data::sample(all, std::max<int64_t>(200, kMostHeldOutLogits / classes), seed).rows)};
}

CrossFitted cross_fit(const Plan& plan, const config::Options& options) {
  const tasks::MeasuredTask* own_fit = plan.classifier.task->measured();
  return own_fit != nullptr ? CrossFitted{own_fit->cross_fit(plan, options)} : CrossFit(plan, options).run();
}

HeldOutScore score_held_out(const Plan& plan, const at::Tensor& logits) {
  const tasks::Task& task = *plan.classifier.task;
  const data::Subset& images = plan.partition.train;
  const at::Tensor targets =
      task.targets(data::labels_at(*images.split, images.rows), {}).index_select(0, plan.cross_folds.value().scored);
  const auto loss = task.cross_entropy(logits, targets, 0).item<double>();
  if (!task.answers_with_classes()) return {loss};
  return {loss, (task.decide(task.scores_of(logits)) == targets).to(at::kDouble).mean().item<double>()};
}

data::Subset stand_in_for_validation(Plan& plan, const at::Tensor& logits) {
  if (!plan.is_cross_validated()) return {};
  const CrossFolds& folds = plan.cross_folds.value();
  data::Subset scored{plan.partition.train.split};
  for (const int64_t at : std::span(folds.scored.const_data_ptr<int64_t>(), folds.scored.size(0)))
    scored.rows.push_back(plan.partition.train.rows[at]);
  plan.classifier.provenance.cross_validation = {scored, folds.of_images.index_select(0, folds.scored), logits};
  return scored;
}

}  // namespace flashcaps::train
