// How good a classifier's scores are. The definitions are scikit-learn's, with 0 where it would divide by zero.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "base/json.h"

namespace flashcaps::tasks {

struct ClassMetrics {
  int64_t count = 0;      // Images of the class.
  int64_t predicted = 0;  // Images taken for it.
  double precision = 0;
  double recall = 0;
  double specificity = 0;
  double f1 = 0;
  std::optional<double> auc;  // Of its score, against all other classes. None unless there are images of both.
};

struct Metrics {
  int64_t count = 0;
  double accuracy = 0;
  std::array<double, 2> interval{};  // At 95%: Wilson's, or wider where images come in groups.
  double majority_share = 0;
  double balanced_accuracy = 0;             // The mean recall of the classes that have images.
  double f1 = 0;                            // The mean over the classes that have images or predictions.
  std::optional<double> auc;                // The mean over the classes that have one.
  std::optional<double> calibration_error;  // If the model gives probabilities.
  std::vector<ClassMetrics> classes;
  std::map<std::pair<int64_t, int64_t>, int64_t> confusion;  // By label and prediction, without the zeros.

  // The class that took every prediction, though the images are of several.
  std::optional<size_t> only_prediction() const;
  Json to_json(const std::vector<std::string>& names) const;
};

// The mean gap between the best class's probability and how often it is right, in 15 bins of equal width.
double calibration_error(std::span<const float> log_probabilities, std::span<const int64_t> labels);

// scores [labels.size(),classes]. `groups` is empty, or has each image's group or -1.
Metrics measure(std::span<const float> scores, std::span<const int64_t> labels, std::span<const int32_t> groups = {});

}  // namespace flashcaps::tasks
