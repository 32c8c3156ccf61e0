#include "eval/calibrate.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "eval/thresholds.h"
#include "nn/capsules.h"

namespace flashcaps::eval {
namespace {

using store::Calibration;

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
        Calibration{output_weight}.logits(logits, discriminant_weight * discriminant_logits).log_softmax(1);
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

bool needs_no_discriminant(const store::Classifier& classifier) {
  return classifier.model->score_kind() == "softmax" || classifier.task->has_several_labels();
}

// New images should pass at least 95 times in 100, whatever the luck of the held-out ones. Where those are too few to
// show their own tail, the log-odds of a distance are taken to be normal.
double distance_limit(const at::Tensor& distances) {
  constexpr int64_t kEnoughForTail = 200;
  constexpr double kPassing = 0.975;
  constexpr double kDeviations = 2.2;
  constexpr double kLeastSpread = 0.65;  // Images that are much alike still have a long tail.
  if (distances.size(0) >= kEnoughForTail) return distances.quantile(kPassing).item<double>();
  const auto [spread, mean] = at::std_mean(distances.clamp(1e-6, 0.9).logit(), distances.size(0) > 1);
  return (mean + kDeviations * spread.clamp_min(kLeastSpread)).sigmoid().item<double>();
}

// Far beyond those of any image that the run had, so that these limits catch only what is plainly no such image.
void set_pixel_limits(Calibration& calibration, const at::Tensor& contrasts, const at::Tensor& roughnesses) {
  constexpr double kLeeway = 4;
  constexpr double kMostAddedRoughness = 0.3;
  calibration.least_contrast = contrasts.min().item<double>() / kLeeway;
  const auto roughest = roughnesses.max().item<double>();
  calibration.most_roughness = std::min(kLeeway * roughest, roughest + kMostAddedRoughness);
}

}  // namespace

data::Subset images_for_class_means(const store::Classifier& classifier, const data::Subset& labelled) {
  const int64_t least = needs_no_discriminant(classifier) ? 256 : 768;
  return data::stratified_sample(labelled, std::max(least, 4 * std::ssize(classifier.classes())), 0);
}

Calibration calibrate(const store::Classifier& classifier, const data::Subset& labelled, const data::Subset& held_out,
                      double selection_bias, const EvalOptions& options) {
  // The fit passes over their scores a thousand times, or for several labels twenty.
  constexpr int64_t kMostScores = 200'000;
  const at::NoGradGuard no_grad;
  const models::Model& model = *classifier.model;
  std::vector<at::Tensor> contrasts, roughnesses;
  const auto for_features = [&](const data::Subset& images, const auto& visit) {
    data::for_each_batch(images, options.batch_size, classifier.preprocessing, options.device,
                         [&](const data::Batch& batch) {
                           visit(features_of(model, *images.split, batch, options), batch.labels);
                           std::tie(contrasts.emplace_back(), roughnesses.emplace_back()) =
                               Calibration::contrast_and_roughness(batch.images);
                           options.after_batch();
                         });
  };

  const int64_t classes = std::ssize(classifier.classes());
  std::vector<at::Tensor> directions, logits, all_labels;
  for_features(images_for_class_means(classifier, labelled), [&](const at::Tensor& features, const at::Tensor& labels) {
    directions.push_back(nn::unit_vectors(model.summary(features)));
    all_labels.push_back(labels);
  });
  const at::Tensor learnt = at::cat(std::exchange(directions, {}));
  const at::Tensor present = nn::indicators(at::cat(std::exchange(all_labels, {})), classes);
  Calibration calibration{.class_means = nn::unit_vectors(present.t().mm(learnt))};
  if (!needs_no_discriminant(classifier)) calibration.discriminant = linear_discriminant(learnt, present);

  for_features(
      data::sample(held_out,
                   std::max<int64_t>(200, (classifier.task->has_several_labels() ? 50 : 1) * kMostScores / classes), 0),
      [&](const at::Tensor& features, const at::Tensor& labels) {
        logits.push_back(Calibration::logits_of(model.from_features(features, nn::Mode::kPredict)));
        directions.push_back(nn::unit_vectors(model.summary(features)));
        all_labels.push_back(labels);
      });
  const at::Tensor unseen = at::cat(directions);
  calibration.farthest = distance_limit(calibration.distance(unseen));
  set_pixel_limits(calibration, at::cat(contrasts), at::cat(roughnesses));
  if (classifier.task->has_several_labels()) {
    fit_each_label(calibration, at::cat(logits), at::cat(all_labels));
    return calibration;
  }
  fit_weights(calibration, at::cat(logits), calibration.discriminant_logits(unseen), at::cat(all_labels).unsqueeze(1),
              selection_bias);
  return calibration;
}

}  // namespace flashcaps::eval
