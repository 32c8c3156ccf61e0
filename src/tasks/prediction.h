#pragma once

#include <optional>
#include <string>
#include <vector>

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
};

}  // namespace flashcaps::tasks
