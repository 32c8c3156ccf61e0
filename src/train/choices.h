// What `latency` and `time` choose by trial: the backbone, its blocks, the size of its input and its views.
#pragma once

#include "base/clock.h"
#include "train/start.h"

namespace flashcaps::train {

// One way to do a run.
struct Choice {
  config::Asked asked;
  Start start;
  config::Options options;  // For this machine.
};

struct Chooser {
  at::Device device;
  const ProcessGroup& ranks;
  const Stopwatch& since_start;
  bool may_read_again;  // If not, only the views can change.

  // Of the models that predict an image within the `latency`, the one with the best held-out predictions. It prints
  // them all, and throws if there is none. What the user has named stays.
  Choice within_latency(const Choice& usual) const;
  // For a head that is cross-fitted: tries costlier features for as long as the `time` allows, and keeps each change
  // that improves the held-out predictions.
  Choice within_time(const Choice& usual) const;
};

}  // namespace flashcaps::train
