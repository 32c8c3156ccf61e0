#include "eval/calibrate.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include "tasks/losses.h"

namespace flashcaps::eval {
namespace {

tasks::Examples calibration_examples(const store::Classifier& classifier, const data::Subset& images,
                                     const EvalOptions& options, bool wants_peaks) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> logits, directions, targets, textures, peaks;
  const bool shows_parts = classifier.model->head->shows_parts && wants_peaks;
  data::for_each_batch(
      images, options.batch_size, classifier.preprocessing, options.device, [&](const data::Batch& batch) {
        const at::Tensor features = features_of(classifier, *images.split, batch, options);
        const models::Output output =
            options.folds > 0
                ? models::Output{.logits = stored_logits(classifier, *images.split, batch, options)}
                : classifier.model->from_features(features, shows_parts ? nn::Mode::kInspect : nn::Mode::kPredict);
        logits.push_back(output.own_logits());
        if (shows_parts) peaks.push_back(tasks::part_densities(output.intermediates.at("parts")).amax({2, 3}));
        directions.push_back(classifier.model->direction(features));
        targets.push_back(batch.labels);
        textures.push_back(tasks::texture_of(batch.images));
        options.after_batch();
      });
  return {at::cat(logits),
          at::cat(directions),
          at::cat(targets),
          at::cat(textures),
          options.folds > 0
              ? classifier.provenance.cross_validation.folds_of(*images.split, images.rows).to(options.device)
              : at::Tensor(),
          shows_parts ? at::cat(peaks) : at::Tensor()};
}

}  // namespace

std::pair<data::Subset, data::Subset> images_to_calibrate(const store::Classifier& classifier,
                                                          const data::Subset& labelled, const data::Subset& held_out) {
  const int64_t classes = std::ssize(classifier.classes());
  if (!classifier.task->answers_with_classes() || held_out.size() == 0) return {};
  const auto [learnt, unseen] = classifier.task->images_to_calibrate(classifier.model->head->has_logits);
  return {data::stratified_sample(labelled, std::max(learnt, 4 * classes), 0),
          data::sample(held_out, std::max<int64_t>(200, unseen), 0)};
}

std::optional<tasks::Calibration> calibrate(const store::Classifier& classifier, const data::Subset& labelled,
                                            const data::Subset& held_out, double selection_bias,
                                            const EvalOptions& options) {
  const auto [learnt_images, unseen_images] = images_to_calibrate(classifier, labelled, held_out);
  if (unseen_images.size() == 0) return std::nullopt;
  const tasks::Examples learnt = calibration_examples(classifier, learnt_images, options.on({}), true);
  const tasks::Examples unseen = calibration_examples(classifier, unseen_images, options, false);
  auto calibration = tasks::Calibration::of(learnt, unseen, std::ssize(classifier.classes()));
  classifier.task->calibrate(calibration, learnt, unseen, classifier.model->head->has_logits, selection_bias);

  // From these, a user can later ask for a precision.
  constexpr int64_t kMostStoredValues = 100'000;
  const int64_t classes = std::ssize(classifier.classes());
  const int64_t every = 1 + unseen_images.size() / std::clamp<int64_t>(kMostStoredValues / classes, 200, 2000);
  const at::Tensor probabilities = classifier.task->calibrated(calibration, unseen).probabilities;
  calibration.held_out =
      at::stack({probabilities, tasks::indicators(unseen.targets, classes)}).slice(1, 0, {}, every).contiguous();
  return calibration;
}

}  // namespace flashcaps::eval
