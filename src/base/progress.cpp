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
constexpr size_t kNotebookColumns = 100;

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
      is_shown_(!Silence::active() && !Quiet::active()) {}

void Progress::advance(int64_t done, const std::string& detail) {
  check_interrupt();
  const double elapsed = seconds();
  if (!is_shown_ || elapsed < next_shown_ || done <= first_ || done > total_) return;
  const double left = elapsed * static_cast<double>(total_ - done) / static_cast<double>(done - first_);
  const std::string status = fmt::format("{} {}/{}  {}{}{} left", unit_, done, total_, detail,
                                         detail.empty() ? "" : "  ", format_duration(left));
  constexpr int64_t kBarWidth = 16;
  const std::string bar = fmt::format("[{:<{}}] {}", std::string(kBarWidth * done / total_, '='), kBarWidth, status);
  // A notebook knows no escape codes, and a terminal could not erase a line that wraps.
  bar_ = redraw_in_host(fmt::format("\r{:<{}}", bar, kNotebookColumns)) ? Bar::kInHost
         : isatty(STDERR_FILENO) != 0                                   ? Bar::kOnTerminal
                                                                        : Bar::kNone;
  if (bar_ == Bar::kOnTerminal) write_to_stderr(kEraseLine + bar.substr(0, terminal_columns() - 1));
  if (bar_ == Bar::kNone) note(status);
  next_shown_ = elapsed + (bar_ == Bar::kNone ? 15 : 0.1);
}

void Progress::print(const std::string& line) {
  erase_bar();
  note(line);
}

void Progress::erase_bar() {
  if (bar_ == Bar::kOnTerminal) write_to_stderr(kEraseLine);
  try {
    if (std::exchange(bar_, Bar::kNone) == Bar::kInHost)
      redraw_in_host(fmt::format("\r{:<{}}\r", "", kNotebookColumns));
  } catch (...) {
    return;  // The destructor calls this, and a host whose stream has closed has no bar left to erase.
  }
}

}  // namespace flashcaps
