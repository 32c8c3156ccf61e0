#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "base/json.h"

namespace flashcaps::tasks {

// What a model has made of some labelled images. Every metric, curve and table is made of this.
struct Outcomes {
  using Labels = std::vector<int32_t>;

  int64_t classes = 0;
  bool has_several_labels = false;
  bool is_calibrated = false;
  // [images,classes], which ranks the images. If calibrated, the logarithms of the probabilities or, for several
  // labels, their logits, which keep apart what the probabilities would round together. Otherwise the scores.
  std::vector<float> ranking;
  std::vector<Labels> truth, predicted;
  std::vector<int32_t> groups;  // Empty, or each image's group or -1.
  double variance_factor = 1;   // By which a metric varies more than it would on as many test images.

  int64_t size() const { return std::ssize(truth); }
  bool is_binary() const { return classes == 2 && !has_several_labels; }
  // A batch, whose labels are as targets are. Without classes there are no outcomes.
  void add(const at::Tensor& batch_ranking, const at::Tensor& batch_truth, const at::Tensor& batch_predicted);
  void add(const Outcomes& more);
  Outcomes where(const std::function<bool(int64_t image)>& test) const;

  // The probability that a value of `ranking` stands for, or else the score.
  double probability_of(double value) const;
  double ranking_of(double probability) const;
  double probability(int64_t image, int64_t label) const { return probability_of(ranking[image * classes + label]); }
  bool has(int64_t image, int64_t label) const { return std::ranges::binary_search(truth[image], label); }
  // The probability of its labels; of several, that of the one whose presence or absence is least likely.
  double plausibility(int64_t image) const;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcomes, classes, has_several_labels, is_calibrated, ranking, truth, predicted,
                                   groups)
FLASHCAPS_ALSO_ORDERED(Outcomes, classes, has_several_labels, is_calibrated, ranking, truth, predicted, groups)

// With bars between them.
std::string label_text(const Outcomes::Labels& labels, const std::vector<std::string>& names);

}  // namespace flashcaps::tasks
