#pragma once

#include "base/json.h"

namespace flashcaps::tasks {

struct Outcomes;

struct Curve {
  std::vector<double> x, y;
  std::vector<std::optional<double>> threshold;  // None at the ends, between ties, and in a reliability curve.
};
FLASHCAPS_JSON_FIELDS(Curve, x, y, threshold)

struct Curves {
  std::string label;
  Curve roc;               // The true positive rate against the false one.
  Curve precision_recall;  // Precision against recall.
  Curve reliability;       // The share of images that have the class against their mean probability, in ten bins.
};
inline void to_json(Json& json, const Curves& of) {
  json = {
      {"class", of.label}, {"roc", of.roc}, {"precision_recall", of.precision_recall}, {"reliability", of.reliability}};
}

// Of each class that has images on both sides. A curve keeps up to
// `most_cuts` of its thresholds.
std::vector<Curves> curves_of(const Outcomes& outcomes, const std::vector<std::string>& names, int64_t most_cuts);

}  // namespace flashcaps::tasks
