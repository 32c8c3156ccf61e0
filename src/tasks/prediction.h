#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/raster.h"

namespace flashcaps::tasks {

struct Prediction {
  struct Candidate {
    std::string label;
    float score;
    std::optional<float> probability;
  };

  std::vector<Candidate> best;                     // The best first.
  std::string label;                               // The best class, unless a threshold decides between two.
  std::optional<std::vector<std::string>> labels;  // Where an image may have several; the best first.
  std::optional<bool> unknown;                     // Like the probabilities, only from a calibrated model.

  // In place of all those, where the answer is no class.
  struct Number {
    std::string column;
    float value, low, high;
  };
  std::vector<Number> numbers;
  std::optional<float> anomaly_score;                  // An image is anomalous if it is above 1.
  std::optional<io::Raster> mask;                      // In the values of the training masks.
  std::vector<std::pair<std::string, double>> shares;  // Of its pixels, for each class.

  bool is_of_classes() const { return !best.empty(); }
  // Those as a row of a table, and as words.
  std::vector<std::pair<std::string, std::string>> cells() const;
  std::string summary() const;
};

}  // namespace flashcaps::tasks
