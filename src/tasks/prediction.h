#pragma once

#include <string>
#include <vector>

namespace flashcaps::tasks {

struct Prediction {
  struct Candidate {
    std::string label;
    float score;
  };

  std::vector<Candidate> best;  // The best first.
};

}  // namespace flashcaps::tasks
