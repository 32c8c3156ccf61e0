// What a model is to learn: what an image's target is, and so how it is scored and what a prediction says.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "tasks/prediction.h"

namespace flashcaps::tasks {

class Task {
 public:
  // "One label" or "several labels"; or without classes, "no labels".
  static std::shared_ptr<const Task> of(std::vector<std::string> classes, bool several_labels = false);
  explicit Task(std::vector<std::string> classes) : classes_(std::move(classes)) {}
  virtual ~Task() = default;

  const std::vector<std::string>& classes() const { return classes_; }
  // Whether it learns from labels. If not, a model is judged by its loss and by probes of its features.
  virtual bool is_supervised() const = 0;
  // Throws unless it is. `purpose` is for the message.
  void require_supervised(std::string_view purpose) const;

  virtual bool has_several_labels() const { return false; }
  // Throws unless an image has exactly one.
  void require_one_label(std::string_view purpose) const;

  // A batch's labels -> what the losses take: [B], or for several labels zeros and ones [B,classes]. -1 is no target.
  // `class_map` gives each class of the data as one of the model's, or -1; it is undefined if they are the same.
  virtual at::Tensor targets(const at::Tensor& labels, const at::Tensor& class_map = {}) const = 0;
  // What a model's output of this number stands for.
  virtual std::string output_name(int64_t output) const = 0;

  // Without thresholds of the model's own. scores [B,classes] -> [B], or for several labels bool [B,classes]
  at::Tensor decide(const at::Tensor& scores) const { return has_several_labels() ? scores.ge(0.5) : scores.argmax(1); }

  // From one image's scores, its probabilities unless those are empty, and its row of the decisions.
  Prediction predict(std::span<const float> scores, std::span<const float> probabilities, const at::Tensor& decided,
                     int64_t topk) const;

 private:
  std::vector<std::string> classes_;
};

}  // namespace flashcaps::tasks
