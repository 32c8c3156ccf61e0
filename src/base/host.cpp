#include "base/host.h"

#include <fmt/format.h>

#include <atomic>
#include <utility>

#include "base/clock.h"

namespace flashcaps {
namespace {

std::atomic<int> silences = 0;
thread_local bool is_quiet = false;
thread_local std::function<bool()> stop_request;

Host& current_host() {
  static Host host;
  return host;
}

}  // namespace

void set_host(Host host) { current_host() = std::move(host); }

Silence::Silence(bool silent) : silent_(silent) { silences += silent_ ? 1 : 0; }
Silence::~Silence() { silences -= silent_ ? 1 : 0; }
bool Silence::active() { return silences > 0; }

Quiet::Quiet(bool quiet) : was_quiet_(std::exchange(is_quiet, is_quiet || quiet)) {}
Quiet::~Quiet() { is_quiet = was_quiet_; }
bool Quiet::active() { return is_quiet; }

void print_line(std::string_view line) {
  if (Silence::active()) return;
  if (current_host().print_line) return current_host().print_line(line);
  write_to_stderr(fmt::format("{}\n", line));
}

bool redraw_in_host(std::string_view text) { return current_host().redraw && current_host().redraw(text); }

void write_to_stderr(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : outer_(std::exchange(stop_request, std::move(should_stop))) {}
InterruptScope::~InterruptScope() { stop_request = std::move(outer_); }

void check_interrupt() {
  if (stop_request && stop_request()) throw Interrupted();
  // Asking may mean waiting for an interpreter's lock.
  constexpr double kSecondsBetweenChecks = 0.05;
  thread_local Stopwatch since_check;
  if (!current_host().is_interrupted || since_check.seconds() < kSecondsBetweenChecks) return;
  since_check = {};
  if (current_host().is_interrupted()) throw Interrupted();
}

}  // namespace flashcaps
