// How well one class's values rank its images above the others.
#pragma once

#include "tasks/outcomes.h"

namespace flashcaps::tasks {

// The images at or above a value that one of the class has.
struct Cut {
  double value;
  int64_t positives;
  int64_t negatives;
  int64_t tied_negatives;  // Among those.
};

// Sorts only the class's own images, which are usually few.
class ClassRanking {
 public:
  ClassRanking(const Outcomes& outcomes, int64_t label, std::span<const int64_t> own_images);

  int64_t positives() const { return cuts_.empty() ? 0 : cuts_.back().positives; }
  int64_t negatives() const { return std::ssize(placements_) - positives(); }
  const std::vector<Cut>& cuts() const { return cuts_; }  // From the highest value down.

  std::optional<double> auc() const { return auc_; }  // None unless there are images on both sides.
  double average_precision() const;
  // What each image adds to the AUC's error (DeLong et al., 1988). Only if there is an AUC.
  std::vector<double> influences() const;

 private:
  std::span<const int64_t> own_images_;
  std::vector<Cut> cuts_;
  std::vector<double> placements_;  // For each image, the share of the other side that it is rightly ranked against.
  std::optional<double> auc_;
};

// For each class, in order.
std::vector<std::vector<int64_t>> images_by_class(const Outcomes& outcomes);

}  // namespace flashcaps::tasks
