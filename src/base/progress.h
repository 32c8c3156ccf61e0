#pragma once

#include <string>

#include "base/clock.h"

namespace flashcaps {

// On a terminal or in a notebook, a bar on stderr that redraws itself. Piped, a plain line now and then.
class Progress {
 public:
  // Counts `unit`s from `first` to `total`. Work that takes under `quiet_seconds` shows nothing.
  Progress(std::string unit, int64_t first, int64_t total, double quiet_seconds = 0);
  ~Progress() { erase_bar(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  // May throw Interrupted.
  void advance(int64_t done, const std::string& detail = "");
  // A line that stays.
  void print(const std::string& line);
  double seconds() const { return since_start_.seconds(); }

  // Until it next advances.
  void erase_bar();

 private:
  std::string unit_;
  int64_t first_;
  int64_t total_;
  double next_shown_;
  bool is_shown_;
  enum class Bar : uint8_t { kNone, kOnTerminal, kInHost } bar_ = Bar::kNone;
  Stopwatch since_start_;
};

}  // namespace flashcaps
