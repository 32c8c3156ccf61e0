#include "tasks/outcomes.h"

#include <cmath>

namespace flashcaps::tasks {
namespace {

void append_labels(const at::Tensor& batch, std::vector<Outcomes::Labels>& all) {
  const at::Tensor dense = batch.to(at::kCPU, at::kInt).contiguous();
  const int32_t* value = dense.const_data_ptr<int32_t>();
  for (int64_t row = 0; row < dense.size(0); ++row) {
    Outcomes::Labels& labels = all.emplace_back();
    if (dense.dim() == 1) labels.push_back(*value++);
    for (int32_t label = 0; dense.dim() == 2 && label < dense.size(1); ++label) {
      if (*value++ > 0) labels.push_back(label);
    }
  }
}

template <class Values>
void append(Values& all, const Values& more) {
  all.insert(all.end(), more.begin(), more.end());
}

}  // namespace

void Outcomes::add(const at::Tensor& batch_ranking, const at::Tensor& batch_truth, const at::Tensor& batch_predicted) {
  if (classes == 0) return;
  const at::Tensor dense = batch_ranking.to(at::kCPU, at::kFloat).contiguous();
  ranking.insert(ranking.end(), dense.const_data_ptr<float>(), dense.const_data_ptr<float>() + dense.numel());
  append_labels(batch_truth, truth);
  append_labels(batch_predicted, predicted);
}

void Outcomes::add(const Outcomes& more) {
  if (size() == 0) {
    *this = more;
    return;
  }
  is_calibrated &= more.is_calibrated || more.size() == 0;
  append(ranking, more.ranking);
  append(truth, more.truth);
  append(predicted, more.predicted);
  append(groups, more.groups);
}

Outcomes Outcomes::where(const std::function<bool(int64_t)>& test) const {
  Outcomes kept{classes, has_several_labels, is_calibrated};
  kept.variance_factor = variance_factor;
  for (int64_t image = 0; image < size(); ++image) {
    if (!test(image)) continue;
    kept.ranking.insert(kept.ranking.end(), ranking.begin() + image * classes, ranking.begin() + (image + 1) * classes);
    kept.truth.push_back(truth[image]);
    kept.predicted.push_back(predicted[image]);
    if (!groups.empty()) kept.groups.push_back(groups[image]);
  }
  return kept;
}

double Outcomes::probability_of(double value) const {
  if (!is_calibrated) return value;
  return has_several_labels ? 1 / (1 + std::exp(-value)) : std::exp(value);
}

double Outcomes::ranking_of(double probability) const {
  if (!is_calibrated) return probability;
  return std::log(std::max(probability, 1e-300)) -
         (has_several_labels ? std::log(std::max(1 - probability, 1e-17)) : 0);
}

double Outcomes::plausibility(int64_t image) const {
  if (!has_several_labels) return probability(image, truth[image].front());
  double least = 1;
  for (int64_t label = 0; label < classes; ++label)
    least = std::min(least, has(image, label) ? probability(image, label) : 1 - probability(image, label));
  return least;
}

std::string label_text(const Outcomes::Labels& labels, const std::vector<std::string>& names) {
  std::string text;
  for (const int32_t label : labels) text += (text.empty() ? "" : "|") + names[label];
  return text;
}

}  // namespace flashcaps::tasks
