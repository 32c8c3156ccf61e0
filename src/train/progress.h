#pragma once

#include <string>

#include "base/clock.h"

namespace flashcaps::train {

// On a terminal, a bar on stderr that redraws itself. Piped, a plain line now and then.
class Progress {
 public:
  Progress(int64_t first_step, int64_t steps);
  ~Progress() { erase_bar(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  // `images` is the size of the step just taken.
  void advance(int64_t step, int64_t images, double loss);
  // A line that stays.
  void print(const std::string& line);

 private:
  void erase_bar();

  int64_t first_step_;
  int64_t steps_;
  bool terminal_;
  bool bar_shown_ = false;
  int64_t images_ = 0;
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

// "42s", "3m05s" or "1h20m"
std::string format_duration(double seconds);

}  // namespace flashcaps::train
