// What a model is to learn: what an image's target is, and so how it is scored and what a prediction says.
#pragma once

#include <ATen/core/Tensor.h>

#include "tasks/metrics.h"
#include "tasks/prediction.h"

namespace flashcaps::tasks {

class Task {
 public:
  // "One label", or without classes "no labels".
  static std::shared_ptr<const Task> of(std::vector<std::string> classes);
  explicit Task(std::vector<std::string> classes) : classes_(std::move(classes)) {}
  virtual ~Task() = default;

  const std::vector<std::string>& classes() const { return classes_; }
  // Whether it learns from labels. If not, a model is judged by its loss and by probes of its features.
  virtual bool is_supervised() const = 0;
  // Throws unless it is. `purpose` is for the message.
  void require_supervised(std::string_view purpose) const;

  // A batch's labels [B], as classes of the model -> what its losses take: [B], with -1 for no target.
  virtual at::Tensor targets(const at::Tensor& labels) const = 0;
  // The arguments are as for tasks::measure().
  virtual std::optional<Metrics> metrics(std::span<const float> scores, std::span<const int64_t> targets,
                                         std::span<const int32_t> groups) const = 0;
  // What a model's output of this number stands for.
  virtual std::string output_name(int64_t output) const = 0;

  // From one image's scores, and its probabilities unless those are empty.
  Prediction predict(std::span<const float> scores, std::span<const float> probabilities, int64_t topk) const;

 private:
  std::vector<std::string> classes_;
};

}  // namespace flashcaps::tasks
