#include "base/host.h"

#include <fmt/format.h>

#include <atomic>

#include "base/clock.h"

namespace flashcaps {
namespace {

std::atomic<int> silences = 0;

Host& current_host() {
  static Host host;
  return host;
}

}  // namespace

void set_host(Host host) { current_host() = std::move(host); }

Silence::Silence(bool silent) : silent_(silent) { silences += silent_ ? 1 : 0; }
Silence::~Silence() { silences -= silent_ ? 1 : 0; }
bool Silence::active() { return silences > 0; }

void print_line(std::string_view line) {
  if (Silence::active()) return;
  if (current_host().print_line) return current_host().print_line(line);
  fmt::print(stderr, "{}\n", line);
}

void check_interrupt() {
  // Asking may mean waiting for an interpreter's lock.
  constexpr double kSecondsBetweenChecks = 0.05;
  thread_local Stopwatch since_check;
  if (!current_host().is_interrupted || since_check.seconds() < kSecondsBetweenChecks) return;
  since_check = {};
  if (current_host().is_interrupted()) throw Interrupted();
}

}  // namespace flashcaps
