#include "tasks/task.h"

#include <ATen/ATen.h>

#include <numeric>

#include "base/errors.h"

namespace flashcaps::tasks {
namespace {

struct OneLabel final : Task {
  using Task::Task;

  bool is_supervised() const override { return true; }
  at::Tensor targets(const at::Tensor& labels, const at::Tensor& class_map) const override {
    if (labels.dim() != 1) throw Error("the data has several labels an image, and this model gives one");
    return class_map.defined() ? class_map.index_select(0, labels) : labels;
  }
  std::string output_name(int64_t output) const override { return classes()[output]; }
};

struct SeveralLabels final : Task {
  using Task::Task;

  bool is_supervised() const override { return true; }
  bool has_several_labels() const override { return true; }
  at::Tensor targets(const at::Tensor& labels, const at::Tensor& class_map) const override {
    if (labels.dim() == 1)
      return at::one_hot(class_map.defined() ? class_map.index_select(0, labels) : labels, std::ssize(classes()));
    if (!class_map.defined()) return labels;
    // Classes that the model lacks are on none of these images.
    return labels.new_zeros({labels.size(0), std::ssize(classes())}).index_add_(1, class_map.clamp_min(0), labels);
  }
  std::string output_name(int64_t output) const override { return classes()[output]; }
};

struct NoLabels final : Task {
  using Task::Task;

  bool is_supervised() const override { return false; }
  at::Tensor targets(const at::Tensor& labels, const at::Tensor& /*class_map*/) const override {
    return labels.new_full({labels.size(0)}, -1);
  }
  std::string output_name(int64_t output) const override { return fmt::format("capsule {}", output); }
};

}  // namespace

std::shared_ptr<const Task> Task::of(std::vector<std::string> classes, bool several_labels) {
  if (classes.empty()) return std::make_shared<NoLabels>(std::move(classes));
  if (several_labels) return std::make_shared<SeveralLabels>(std::move(classes));
  return std::make_shared<OneLabel>(std::move(classes));
}

void Task::require_supervised(std::string_view purpose) const {
  if (is_supervised()) return;
  throw Error(
      "{} needs classes, and this model was trained without labels; use embed or neighbors, or give it as "
      "--weights to a run with labels",
      purpose);
}

void Task::require_one_label(std::string_view purpose) const {
  require_supervised(purpose);
  if (has_several_labels()) throw UsageError("{} is for a model of one label an image", purpose);
}

Prediction Task::predict(std::span<const float> scores, std::span<const float> probabilities, const at::Tensor& decided,
                         int64_t topk) const {
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto last = order.begin() + std::min(topk, std::ssize(order));
  std::ranges::partial_sort(order, last, {}, [&](int64_t output) { return std::pair(-scores[output], output); });
  // A single class that is listed must be the answer.
  if (topk == 1 && !has_several_labels()) order.front() = decided.item<int64_t>();
  Prediction prediction;
  for (const int64_t output : std::span(order.begin(), last))
    prediction.best.push_back({output_name(output), scores[output],
                               probabilities.empty() ? std::nullopt : std::optional(probabilities[output])});
  prediction.label = has_several_labels() ? prediction.best.front().label : output_name(decided.item<int64_t>());
  if (!has_several_labels()) return prediction;
  std::erase_if(order, [is_chosen = decided.const_data_ptr<bool>()](int64_t output) { return !is_chosen[output]; });
  std::ranges::sort(order, {}, [&](int64_t output) { return std::pair(-scores[output], output); });
  std::vector<std::string>& labels = prediction.labels.emplace();
  for (const int64_t output : order) labels.push_back(output_name(output));
  return prediction;
}

}  // namespace flashcaps::tasks
