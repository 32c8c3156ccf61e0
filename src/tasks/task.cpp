#include "tasks/task.h"

#include <ATen/ATen.h>

#include <numeric>

#include "base/errors.h"

namespace flashcaps::tasks {
namespace {

struct OneLabel final : Task {
  using Task::Task;

  bool is_supervised() const override { return true; }
  at::Tensor targets(const at::Tensor& labels) const override { return labels; }
  std::optional<Metrics> metrics(std::span<const float> scores, std::span<const int64_t> targets,
                                 std::span<const int32_t> groups) const override {
    return measure(scores, targets, groups);
  }
  std::string output_name(int64_t output) const override { return classes()[output]; }
};

struct NoLabels final : Task {
  using Task::Task;

  bool is_supervised() const override { return false; }
  at::Tensor targets(const at::Tensor& labels) const override { return at::full_like(labels, -1); }
  std::optional<Metrics> metrics(std::span<const float> /*scores*/, std::span<const int64_t> /*targets*/,
                                 std::span<const int32_t> /*groups*/) const override {
    return std::nullopt;
  }
  std::string output_name(int64_t output) const override { return fmt::format("capsule {}", output); }
};

}  // namespace

std::shared_ptr<const Task> Task::of(std::vector<std::string> classes) {
  if (classes.empty()) return std::make_shared<NoLabels>(std::move(classes));
  return std::make_shared<OneLabel>(std::move(classes));
}

void Task::require_supervised(std::string_view purpose) const {
  if (is_supervised()) return;
  throw Error(
      "{} needs classes, and this model was trained without labels; use embed or neighbors, or give it as "
      "--weights to a run with labels",
      purpose);
}

Prediction Task::predict(std::span<const float> scores, std::span<const float> probabilities, int64_t topk) const {
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto last = order.begin() + std::min(topk, std::ssize(order));
  std::ranges::partial_sort(order, last, {}, [&](int64_t output) { return std::pair(-scores[output], output); });
  Prediction prediction;
  for (const int64_t output : std::span(order.begin(), last))
    prediction.best.push_back({output_name(output), scores[output],
                               probabilities.empty() ? std::nullopt : std::optional(probabilities[output])});
  return prediction;
}

}  // namespace flashcaps::tasks
