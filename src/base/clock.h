#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace flashcaps {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// The median time of `work`, which runs at least `least_calls` times and for at least `least_seconds`.
template <class Work>
double median_seconds(const Work& work, size_t least_calls, double least_seconds) {
  std::vector<double> times;
  for (const Stopwatch total; times.size() < least_calls || total.seconds() < least_seconds;) {
    const Stopwatch call;
    work();
    times.push_back(call.seconds());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace flashcaps
