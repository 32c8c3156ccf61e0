// Each image is of exactly one class. A model that learns without labels is the same to its head, whose capsules
// compete as classes do.
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "tasks/losses.h"
#include "tasks/task.h"

namespace flashcaps::tasks {
namespace {

// The discriminant's logits, or zeros. -> [B,classes]
at::Tensor discriminant_logits_of(const Calibration& calibration, const at::Tensor& directions) {
  const at::Tensor& discriminant = calibration.discriminant;
  if (!discriminant.defined()) return at::zeros_like(at::linear(directions, calibration.class_means));
  return at::linear(directions, discriminant.slice(1, 0, -1), discriminant.select(1, -1));
}

// Their softmax are the probabilities. The class with the best score keeps the greatest, by a margin in the logits.
at::Tensor mixed_logits(double output_weight, const at::Tensor& own_logits, const at::Tensor& discriminant_logits) {
  constexpr double kLeastMargin = 1e-3;
  const at::Tensor mixed = output_weight * own_logits + discriminant_logits;
  return at::where(own_logits == own_logits.amax(1, true), mixed.amax(1, true) + kLeastMargin, mixed);
}

// Of a function with one minimum, between e^-6 and e^6.
double argmin_of(const std::function<double(double)>& loss) {
  double low = -6;
  double high = 6;
  while (high - low > 0.02) {
    const double third = (high - low) / 3;
    if (loss(std::exp(low + third)) < loss(std::exp(high - third))) {
      high -= third;
    } else {
      low += third;
    }
  }
  return std::exp(low);
}

// As in Platt's scaling, the targets allow for one mistake more than was seen. A few images that are all right would
// otherwise ask for certainty. Both kinds of logits are [N,classes], and labels [N,1].
void fit_weights(Calibration& calibration, const at::Tensor& logits, const at::Tensor& discriminant_logits,
                 const at::Tensor& labels, double selection_bias) {
  const at::Tensor rivals = logits.scatter(1, labels, -INFINITY).argmax(1, true);
  const at::Tensor right = logits.argmax(1, true).eq(labels).to(at::kFloat);
  const at::Tensor smoothing =
      right * (selection_bias / (right.mean() + 1e-9)).clamp_max(0.5) + 1 / static_cast<double>(labels.size(0) + 2);
  const auto loss_at = [&](double output_weight, double discriminant_weight) {
    const at::Tensor logs =
        mixed_logits(output_weight, logits, discriminant_weight * discriminant_logits).log_softmax(1);
    return -at::lerp(logs.gather(1, labels), logs.gather(1, rivals), smoothing).mean().item<double>();
  };
  const auto output_weight_for = [&](double discriminant_weight) {
    return argmin_of([&](double weight) { return loss_at(weight, discriminant_weight); });
  };
  double discriminant_weight = 0;
  if (calibration.discriminant.defined()) {
    discriminant_weight = argmin_of([&](double weight) { return loss_at(output_weight_for(weight), weight); });
    calibration.discriminant *= discriminant_weight;
  }
  calibration.output_weight = output_weight_for(discriminant_weight);
}

// Fisher's, with the covariance shrunk hard: the model has learnt these images, so their classes look too compact.
// directions [N,dims], present [N,classes] -> [classes,dims + 1], whose logits spread by about one
at::Tensor linear_discriminant(const at::Tensor& directions, const at::Tensor& present) {
  constexpr double kShrinkage = 10;
  const at::Tensor x = directions.to(at::kCPU, at::kDouble);
  const at::Tensor members = present.to(at::kCPU, at::kDouble);
  const at::Tensor centre = x.mean(0);
  const at::Tensor counts = members.sum(0);
  const at::Tensor means = members.t().mm(x - centre) / counts.clamp_min(1).unsqueeze(1);
  const at::Tensor residuals = x - centre - members.mm(means);
  const at::Tensor covariance = residuals.t().mm(residuals) / x.size(0);
  covariance.diagonal().add_(kShrinkage * covariance.diagonal().mean() + 1e-12);
  const at::Tensor weights = at::linalg_solve(covariance, means.t()).t();
  const at::Tensor biases = -((0.5 * means + centre) * weights).sum(1);
  const at::Tensor spread = at::linear(x, weights, biases).std(at::IntArrayRef{1}, false).mean() + 1e-9;
  const at::Tensor of_absent = -10 * (counts == 0);
  return at::cat({weights / spread, (biases / spread + of_absent).unsqueeze(1)}, 1).to(directions.options());
}

struct OneLabel : Task {
  using Task::Task;

  void require(Need /*need*/, std::string_view /*purpose*/) const override {}
  void require_learnable(std::span<const int64_t> counts) const override {
    if (std::ranges::count(counts, 0) + 1 == std::ssize(counts)) {
      throw Error("the training images all have the class {:?}; a classifier needs two or more",
                  classes[std::ranges::max_element(counts) - counts.begin()]);
    }
    Task::require_learnable(counts);
  }

  at::Tensor targets(const at::Tensor& labels, const at::Tensor& class_map) const override {
    if (labels.dim() != 1) throw Error("the data has several labels an image, and this model gives one");
    return class_map.defined() ? class_map.index_select(0, labels) : labels;
  }
  at::Tensor scores_of(const at::Tensor& logits) const override { return logits.softmax(1); }
  at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& targets, double smoothing) const override {
    const at::Tensor present = indicators(targets, logits.size(1)).type_as(logits);
    return -(logits.log_softmax(1) * present.lerp(present.mean(1, true), smoothing)).sum(1).mean();
  }
  at::Tensor logits_of_lengths(const at::Tensor& lengths, double smoothing) const override {
    const double wanted_gap = std::log1p(static_cast<double>(lengths.size(1)) * (1 - smoothing) / smoothing);
    return root_of(lengths) * (wanted_gap / (std::sqrt(kRightLength) - std::sqrt(kWrongLength)));
  }

  at::Tensor decide(const at::Tensor& scores) const override { return scores.argmax(1); }
  // Of two classes, the one with a threshold wins if it passes, and the other takes the rest.
  at::Tensor decide_by_thresholds(const at::Tensor& passes, const Calibration& calibration) const override {
    return (2 * passes.to(at::kFloat) + (calibration.thresholds == Calibration::kNoThreshold)).argmax(1);
  }
  at::Tensor leading(const at::Tensor& /*scores*/, const at::Tensor& predicted) const override { return predicted; }

  // A discriminant needs more images than the classes' means do. The fit passes over the scores a thousand times.
  std::pair<int64_t, int64_t> images_to_calibrate(bool has_logits) const override {
    return {has_logits ? 256 : 768, 200'000 / std::ssize(classes)};
  }
  void calibrate(Calibration& calibration, const Examples& learnt, const Examples& held_out, bool has_logits,
                 double selection_bias) const override {
    if (!has_logits)
      calibration.discriminant =
          linear_discriminant(learnt.directions, indicators(learnt.targets, std::ssize(classes)));
    fit_weights(calibration, held_out.logits, discriminant_logits_of(calibration, held_out.directions),
                held_out.targets.unsqueeze(1), selection_bias);
  }
  Answers calibrated(const Calibration& calibration, const Examples& examples) const override {
    const at::Tensor logits = mixed_logits(calibration.output_weight, examples.logits,
                                           discriminant_logits_of(calibration, examples.directions));
    return {.ranking = logits.to(at::kDouble).log_softmax(1).to(at::kFloat), .probabilities = logits.softmax(1)};
  }
  std::vector<int64_t> start_thresholds(Calibration& calibration,
                                        const std::optional<std::string>& asked) const override {
    if (classes.size() != 2)
      throw Error("a threshold needs a model of two classes or of several labels, and this one has {} classes",
                  classes.size());
    if (!asked && !std::set<std::string>{"1", "true", "yes", "positive"}.contains(lower_case(classes[1])))
      throw UsageError("say which class is the positive one, {:?} or {:?}, with --label", classes[0], classes[1]);
    calibration.thresholds = calibration.class_means.new_full({2}, Calibration::kNoThreshold);
    return {asked ? class_named(*asked) : 1};
  }

  // A single class that is listed must be the answer.
  Prediction predict(std::span<const float> scores, std::span<const float> probabilities, const at::Tensor& decided,
                     int64_t topk) const override {
    const auto answer = decided.item<int64_t>();
    return {ranked(topk == 1 ? std::vector{answer} : all_classes(), topk, scores, probabilities), classes[answer]};
  }
};

struct NoLabels final : OneLabel {
  using OneLabel::OneLabel;

  void require(Need /*need*/, std::string_view purpose) const override {
    throw Error(
        "{} needs classes, and this model was trained without labels; use embed or neighbors, or give it as "
        "--weights to a run with labels",
        purpose);
  }
  void require_learnable(std::span<const int64_t> /*counts*/) const override {}
  std::string output_name(int64_t output) const override { return fmt::format("capsule {}", output); }
  at::Tensor targets(const at::Tensor& labels, const at::Tensor& /*class_map*/) const override {
    return labels.new_full({labels.size(0)}, -1);
  }
};

}  // namespace

const TaskKind& one_label_task() {
  static const TaskKind kind{"label", [](const data::Dataset& /*any*/) { return true; }, construct<OneLabel>};
  return kind;
}

const TaskKind& no_labels_task() {
  static const TaskKind kind{.name = "none",
                             .suits = [](const data::Dataset& dataset) { return dataset.classes.empty(); },
                             .make = construct<NoLabels>,
                             .is_judged_by_probes = true};
  return kind;
}

}  // namespace flashcaps::tasks
