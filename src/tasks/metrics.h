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
  std::optional<std::array<double, 2>> auc_interval;
  double average_precision = 0;
};

struct Metrics {
  int64_t count = 0;
  double accuracy = 0;               // Of several labels, the share of images with exactly the right ones.
  std::array<double, 2> interval{};  // At 95%: Wilson's, or wider where images come in groups.
  double majority_share = 0;
  // The next three can choose between epochs. If `lacks_a_class` they flatter the model, and summary() withholds them.
  // The mean recall of the classes that have images; of several labels, each one's mean of recall and specificity.
  double balanced_accuracy = 0;
  double f1 = 0;              // The mean over the classes that have images or predictions; of several labels, over all.
  std::optional<double> auc;  // The mean over the classes that have one.
  std::optional<std::array<double, 2>> auc_interval;
  bool lacks_a_class = false;                              // Some class has no image, or some label is on every one.
  std::optional<double> mean_average_precision, micro_f1;  // Of several labels.
  // Of several labels: the share of images whose own all rank above the others, whatever the thresholds.
  std::optional<double> ranked_accuracy;
  std::optional<double> calibration_error;  // If the model gives probabilities.
  std::vector<ClassMetrics> classes;
  std::map<std::pair<int64_t, int64_t>, int64_t>
      confusion;  // By label and prediction, without the zeros. Of one label.

  // The class that took every prediction, though the images are of several.
  std::optional<size_t> only_prediction() const;
  // Those that are one number, under their names in JSON.
  std::vector<std::pair<std::string, std::optional<double>>> summary() const;
  std::optional<double> named(const std::string& name) const;
  Json to_json(const std::vector<std::string>& names) const;
};

struct Outcomes;
Metrics measure(const Outcomes& outcomes, bool with_intervals = true);

}  // namespace flashcaps::tasks
