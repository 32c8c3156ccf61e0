#include "train/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>

#include "base/errors.h"

namespace flashcaps::train {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(int64_t first_step, int64_t steps)
    : first_step_(first_step), steps_(steps), terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::advance(int64_t step, int64_t images, double loss) {
  images_ += images;
  if (step > first_step_ + 1 && since_shown_.seconds() < (terminal_ ? 0.1 : 15)) return;
  since_shown_ = {};
  const double elapsed = since_start_.seconds();
  const double left = elapsed * static_cast<double>(steps_ - step) / static_cast<double>(step - first_step_);
  const std::string status = fmt::format("step {}/{}  loss {:.4f}  {:.0f} images/s  {} left", step, steps_, loss,
                                         static_cast<double>(images_) / elapsed, format_duration(left));
  if (!terminal_) return note(status);
  constexpr int64_t kBarWidth = 16;
  const std::string bar = fmt::format("[{:<{}}] {}", std::string(kBarWidth * step / steps_, '='), kBarWidth, status);
  // A line that wraps could not be erased.
  fmt::print(stderr, "{}{}", kEraseLine, bar.substr(0, terminal_columns() - 1));
  bar_shown_ = true;
}

void Progress::print(const std::string& line) {
  erase_bar();
  note(line);
}

void Progress::erase_bar() {
  if (std::exchange(bar_shown_, false)) std::fputs(kEraseLine, stderr);
}

std::string format_duration(double seconds) {
  const auto whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

}  // namespace flashcaps::train
