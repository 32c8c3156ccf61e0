#include "base/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/host.h"

namespace flashcaps {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// "42s", "3m05s" or "1h20m"
std::string format_duration(double seconds) {
  const auto whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

}  // namespace

Progress::Progress(std::string unit, int64_t first, int64_t total, double quiet_seconds)
    : unit_(std::move(unit)),
      first_(first),
      total_(total),
      next_shown_(quiet_seconds),
      terminal_(isatty(STDERR_FILENO) != 0 && !Silence::active() && !Quiet::active()) {}

void Progress::advance(int64_t done, const std::string& detail) {
  check_interrupt();
  const double elapsed = seconds();
  if (elapsed < next_shown_ || done <= first_ || done > total_) return;
  next_shown_ = elapsed + (terminal_ ? 0.1 : 15);
  const double left = elapsed * static_cast<double>(total_ - done) / static_cast<double>(done - first_);
  const std::string status = fmt::format("{} {}/{}  {}{}{} left", unit_, done, total_, detail,
                                         detail.empty() ? "" : "  ", format_duration(left));
  if (!terminal_) return note(status);
  constexpr int64_t kBarWidth = 16;
  const std::string bar = fmt::format("[{:<{}}] {}", std::string(kBarWidth * done / total_, '='), kBarWidth, status);
  // A line that wraps could not be erased.
  write_to_stderr(kEraseLine + bar.substr(0, terminal_columns() - 1));
  bar_shown_ = true;
}

void Progress::print(const std::string& line) {
  erase_bar();
  note(line);
}

void Progress::erase_bar() {
  if (std::exchange(bar_shown_, false)) write_to_stderr(kEraseLine);
}

}  // namespace flashcaps
