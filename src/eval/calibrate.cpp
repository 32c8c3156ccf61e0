#include "eval/calibrate.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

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
// otherwise ask for certainty. logits and likeness [N,classes], labels [N,1]
void fit_weights(Calibration& calibration, const at::Tensor& logits, const at::Tensor& likeness,
                 const at::Tensor& labels, bool uses_likeness) {
  const at::Tensor rivals = logits.scatter(1, labels, -INFINITY).argmax(1, true);
  const auto loss_at = [&](double output_weight, double likeness_weight) {
    const at::Tensor logs = Calibration{output_weight, likeness_weight}.logits(logits, likeness).log_softmax(1);
    return -at::lerp(logs.gather(1, labels), logs.gather(1, rivals), 1 / static_cast<double>(labels.size(0) + 2))
                .mean()
                .item<double>();
  };
  const auto output_weight_for = [&](double likeness_weight) {
    return argmin_of([&](double weight) { return loss_at(weight, likeness_weight); });
  };
  if (uses_likeness)
    calibration.likeness_weight = argmin_of([&](double weight) { return loss_at(output_weight_for(weight), weight); });
  calibration.output_weight = output_weight_for(calibration.likeness_weight);
}

// New images should pass at least 95 times in 100, whatever the luck of the held-out ones. Where those are too few to
// show their own tail, the log-odds of a distance are taken to be normal.
double distance_limit(const at::Tensor& distances) {
  constexpr int64_t kEnoughForTail = 200;
  constexpr double kPassing = 0.975;
  constexpr double kDeviations = 2.2;
  constexpr double kLeastSpread = 0.65;  // Images that are much alike still have a long tail.
  if (distances.size(0) >= kEnoughForTail) return distances.quantile(kPassing).item<double>();
  if (distances.size(0) < 5) return 1;
  const auto [spread, mean] = at::std_mean(distances.clamp(1e-6, 0.9).logit());
  return (mean + kDeviations * spread.clamp_min(kLeastSpread)).sigmoid().item<double>();
}

}  // namespace

data::Subset images_for_class_means(const data::Subset& labelled, int64_t classes) {
  return data::stratified_sample(labelled, std::max<int64_t>(256, 4 * classes), 0);
}

Calibration calibrate(const store::Classifier& classifier, const data::Subset& labelled, const data::Subset& held_out,
                      const EvalOptions& options) {
  // The fit passes over their scores a thousand times.
  constexpr int64_t kMostScores = 200'000;
  const at::NoGradGuard no_grad;
  const models::Model& model = *classifier.model;
  const auto for_features = [&](const data::Subset& images, const auto& visit) {
    data::for_each_batch(images, options.batch_size, classifier.preprocessing, options.device,
                         [&](const data::Batch& batch) {
                           visit(features_of(model, *images.split, batch, options), batch.labels);
                           options.after_batch();
                         });
  };

  const int64_t classes = std::ssize(classifier.classes());
  at::Tensor sums;
  for_features(images_for_class_means(labelled, classes), [&](const at::Tensor& features, const at::Tensor& labels) {
    const at::Tensor directions = nn::unit_vectors(model.summary(features));
    if (!sums.defined()) sums = directions.new_zeros({classes, directions.size(1)});
    sums.index_add_(0, labels, directions);
  });
  Calibration calibration{.class_means = nn::unit_vectors(sums)};

  std::vector<at::Tensor> logits, likeness, all_labels;
  bool has_own_logits = false;
  for_features(data::sample(held_out, std::max<int64_t>(200, kMostScores / classes), 0),
               [&](const at::Tensor& features, const at::Tensor& labels) {
                 const models::Output output = model.from_features(features, nn::Mode::kPredict);
                 has_own_logits = output.logits.defined();
                 logits.push_back(Calibration::logits_of(output));
                 likeness.push_back(calibration.likeness(model.summary(features)));
                 all_labels.push_back(labels);
               });
  calibration.farthest = distance_limit(Calibration::distance(at::cat(likeness)));
  fit_weights(calibration, at::cat(logits), at::cat(likeness), at::cat(all_labels).unsqueeze(1), !has_own_logits);
  return calibration;
}

}  // namespace flashcaps::eval
