// An image has any number of the classes, and each is decided alone.
#include "base/errors.h"
#include "tasks/losses.h"
#include "tasks/task.h"

namespace flashcaps::tasks {
namespace {

// A logistic regression for each column, by Newton's method, drawn towards `prior`. x and y [N,K], prior [2,K] or [2,1]
// -> slopes and biases [2,K]
at::Tensor fit_logistic(const at::Tensor& x, const at::Tensor& y, const at::Tensor& prior, double pull) {
  constexpr int kSteps = 20;
  at::Tensor fit = prior.expand({2, x.size(1)});
  for (int step = 0; step < kSteps; ++step) {
    const at::Tensor p = (x * fit[0] + fit[1]).sigmoid();
    const at::Tensor curvature = p * (1 - p);
    const at::Tensor gradient = at::stack({((p - y) * x).sum(0), (p - y).sum(0)}) + pull * (fit - prior);
    const at::Tensor xx = (curvature * x * x).sum(0) + pull, x1 = (curvature * x).sum(0),
                     ones = curvature.sum(0) + pull;
    const at::Tensor move =
        at::stack({ones * gradient[0] - x1 * gradient[1], xx * gradient[1] - x1 * gradient[0]}) / (xx * ones - x1 * x1);
    // A full step overshoots where the probabilities are nearly certain.
    fit = fit - move / (move.abs().amax(0) / 2).clamp_min(1);
  }
  return fit;
}

// Platt's scaling of each label, and the threshold that suits its F1. A label with few held-out images keeps near the
// fit of all labels together. logits and labels [N,classes]
void fit_each_label(Calibration& calibration, const at::Tensor& logits, const at::Tensor& labels) {
  constexpr double kLeastSlope = 0.05;  // So that no label's ranking is turned round.
  const at::Tensor y = labels.to(at::kCPU, at::kFloat);
  const auto [spread, centre] = at::std_mean(logits.cpu(), false);
  const at::Tensor x = (logits.cpu() - centre) / (spread + 1e-9);
  const at::Tensor common = fit_logistic(x.view({-1, 1}), y.view({-1, 1}), x.new_zeros({2, 1}), 0.05);
  const at::Tensor fit = fit_logistic(x, y, common, 0.5);
  const at::Tensor slopes = fit[0].clamp_min(kLeastSlope) / (spread + 1e-9);
  calibration.platt = at::stack({slopes, fit[1] - slopes * centre}).to(logits.device());
  // For calibrated probabilities, F1 is greatest at a threshold of half that greatest F1 (Lipton et al., 2014). This
  // follows the luck of a few images far less than the best cut itself does.
  const at::Tensor hits = y.gather(0, x.argsort(0, true)).cumsum(0);
  const at::Tensor best_f1 = (2 * hits / (y.sum(0) + at::arange(1, y.size(0) + 1, y.options()).unsqueeze(1))).amax(0);
  calibration.thresholds = at::where(y.sum(0) > 0, (best_f1 / 2).clamp_min(0.1), 0.5).to(logits.options());
}

struct SeveralLabels final : Task {
  using Task::Task;

  void require(Need need, std::string_view purpose) const override {
    if (need == Need::kOneAnswer) throw UsageError("{} is for a model of one label an image", purpose);
  }

  at::Tensor targets(const at::Tensor& labels, const at::Tensor& class_map) const override {
    if (labels.dim() == 1)
      return at::one_hot(class_map.defined() ? class_map.index_select(0, labels) : labels, std::ssize(classes));
    if (!class_map.defined()) return labels;
    // Classes that the model lacks are on none of these images.
    return labels.new_zeros({labels.size(0), std::ssize(classes)}).index_add_(1, class_map.clamp_min(0), labels);
  }
  at::Tensor scores_of(const at::Tensor& logits) const override { return logits.sigmoid(); }
  at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double /*smoothing*/) const override {
    const at::Tensor present = indicators(targets, logits.size(1)).type_as(logits);
    return (at::binary_cross_entropy_with_logits(logits, present, {}, {}, at::Reduction::None).sum(1) *
            is_labelled(targets))
        .mean();
  }
  // A label is as likely as not halfway between the two lengths.
  at::Tensor logits_of_lengths(const at::Tensor& lengths, double /*smoothing*/) const override {
    constexpr double kSteepness = 8;
    return kSteepness *
           (root_of(lengths) - std::sqrt(kWrongLength) - (std::sqrt(kRightLength) - std::sqrt(kWrongLength)) / 2);
  }

  at::Tensor decide(const at::Tensor& scores) const override { return scores.ge(0.5); }
  at::Tensor decide_by_thresholds(const at::Tensor& passes, const Calibration& /*calibration*/) const override {
    return passes;
  }
  at::Tensor leading(const at::Tensor& scores, const at::Tensor& /*predicted*/) const override {
    return scores.argmax(1);
  }

  // The fit passes over the scores twenty times.
  std::pair<int64_t, int64_t> images_to_calibrate(bool /*has_logits*/) const override {
    return {256, 10'000'000 / std::ssize(classes)};
  }
  void calibrate(Calibration& calibration, const Examples& /*learnt*/, const Examples& held_out, bool /*has_logits*/,
                 double /*selection_bias*/) const override {
    fit_each_label(calibration, held_out.logits, held_out.targets);
  }
  Answers calibrated(const Calibration& calibration, const Examples& examples) const override {
    const at::Tensor logits = examples.logits.mul(calibration.platt[0]).add(calibration.platt[1]);
    return {.ranking = logits, .probabilities = logits.sigmoid()};
  }
  std::vector<int64_t> start_thresholds(Calibration& /*calibration*/,
                                        const std::optional<std::string>& asked) const override {
    return asked ? std::vector{class_named(*asked)} : all_classes();
  }

  Prediction predict(std::span<const float> scores, std::span<const float> probabilities, const at::Tensor& decided,
                     int64_t topk) const override {
    Prediction prediction{ranked(all_classes(), topk, scores, probabilities)};
    prediction.label = prediction.best.front().label;
    std::vector<int64_t> chosen = all_classes();
    std::erase_if(chosen, [is_chosen = decided.const_data_ptr<bool>()](int64_t label) { return !is_chosen[label]; });
    std::vector<std::string>& labels = prediction.labels.emplace();
    for (const Prediction::Candidate& one : ranked(chosen, INT64_MAX, scores, {})) labels.push_back(one.label);
    return prediction;
  }
};

}  // namespace

const TaskKind& several_labels_task() {
  static const TaskKind kind{.name = "labels",
                             .suits = [](const data::Dataset& dataset) { return dataset.has_several_labels(); },
                             .make = construct<SeveralLabels>,
                             .score_kind = "sigmoid",
                             .classes_compete = false,
                             .defaults = {{config::Key::best_metric, "average_precision"}}};
  return kind;
}

}  // namespace flashcaps::tasks
