#include "eval/groups.h"

#include <ATen/ATen.h>

namespace flashcaps::eval {

std::optional<GroupScores> score_groups(const store::Classifier& classifier, const tasks::Outcomes& images) {
  std::map<int64_t, std::vector<int64_t>> members;
  for (int64_t image = 0; image < std::ssize(images.groups); ++image)
    members[images.groups[image] < 0 ? -1 - image : images.groups[image]].push_back(image);
  if (members.empty() || std::ssize(members) == images.size()) return std::nullopt;

  GroupScores scores;
  std::vector<float> means, truth;
  for (const auto& [group, own] : members) {
    if (std::ranges::any_of(
            own, [&, first = own[0]](int64_t image) { return images.truth[image] != images.truth[first]; })) {
      ++scores.mixed;
      continue;
    }
    for (int64_t label = 0; label < images.classes; ++label) {
      double sum = 0;
      for (const int64_t image : own) sum += images.probability(image, label);
      means.push_back(static_cast<float>(sum / static_cast<double>(own.size())));
      truth.push_back(images.has(own[0], label) ? 1 : 0);
    }
  }
  if (means.empty()) return std::nullopt;
  const tasks::Task& task = *classifier.task;
  const at::Device device = classifier.model->parameters.all().front().value.device();
  const at::Tensor probabilities = at::tensor(means).view({-1, images.classes}).to(device);
  const at::Tensor present = at::tensor(truth).view({-1, images.classes});
  tasks::Outcomes groups = task.outcomes(images.is_calibrated, {});
  groups.variance_factor = images.variance_factor;
  groups.add(images.is_calibrated ? task.ranking_of(probabilities) : probabilities, task.decide(present),
             classifier.decide(probabilities, probabilities));
  scores.metrics = tasks::measure(groups);
  scores.metrics.calibration_error.reset();  // It was fitted for single images.
  return scores;
}

}  // namespace flashcaps::eval
