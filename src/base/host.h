// What a program that embeds the library, such as Python, may take over.
#pragma once

#include <exception>
#include <functional>
#include <string_view>

namespace flashcaps {

// Each may be empty, and is called on any thread.
struct Host {
  std::function<void(std::string_view)> print_line;  // In place of stderr.
  std::function<bool()> is_interrupted;
  // Writes text that may hold a carriage return, if it has a place to show that, as a notebook does.
  std::function<bool(std::string_view)> redraw;
};

// Only before any work starts.
void set_host(Host host);

void print_line(std::string_view line);

// Whether the host has shown the text.
bool redraw_in_host(std::string_view text);
// Failures are ignored: no work is worth losing for a message.
void write_to_stderr(std::string_view text);

// While one lives with `silent`, the process prints no progress and no warnings.
class Silence {
 public:
  explicit Silence(bool silent);
  ~Silence();
  Silence(const Silence&) = delete;
  Silence& operator=(const Silence&) = delete;

  static bool active();

 private:
  bool silent_;
};

// While one lives with `quiet`, this thread prints warnings, but no progress.
class Quiet {
 public:
  explicit Quiet(bool quiet);
  ~Quiet();
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;

  static bool active();

 private:
  bool was_quiet_;
};

// Leaves long work from wherever it is.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

// While one lives, check_interrupt() on this thread also asks `should_stop`.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> should_stop);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  std::function<bool()> outer_;
};

// Throws Interrupted if the host says so. Cheap enough to call for every image.
void check_interrupt();

}  // namespace flashcaps
