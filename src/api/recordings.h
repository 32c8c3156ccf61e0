#pragma once

#include "api/inputs.h"

namespace flashcaps::api {

// Gives one verdict for each recording: the mean over its windows. It is unknown if most of those are.
class Recordings {
 public:
  Recordings(const store::Classifier& classifier, std::function<void(const InputBatch&, const store::Verdict&)> visit)
      : classifier_(classifier), visit_(std::move(visit)) {}

  // If the batch ends with a window, its recording may go on, so all wait.
  void add(const InputBatch& batch, const store::Verdict& verdict);
  void flush();

 private:
  const store::Classifier& classifier_;
  std::function<void(const InputBatch&, const store::Verdict&)> visit_;
  InputBatch waiting_;
  std::vector<int64_t> owners_;  // Of each window, among those that wait.
  std::vector<store::Verdict> verdicts_;
};

}  // namespace flashcaps::api
