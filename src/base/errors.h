#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <vector>

namespace flashcaps {

// A failure whose message is one line for the user.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The call itself was wrong: a flag, a setting or a name. The command exits with 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

// The system refused: a file, a folder or a download. `code` is its errno, or 0 if there is none.
class SystemError : public Error {
 public:
  template <class... Args>
  SystemError(int code, fmt::format_string<Args...> format, Args&&... args)
      : Error(format, std::forward<Args>(args)...), code(code) {}

  int code;
};

// "cannot ACTION PATH: the system's reason"
SystemError system_failure(std::string_view action, const std::string& path, int code);

inline constexpr const char* kGpuOutOfMemory =
    "the GPU is out of memory; lower --batch-size or --image-size, or pass --device cpu";

// An error that offers the nearest of `known`, if that is near enough to have been meant.
UsageError unknown_name(std::string_view kind, const std::string& name, const std::vector<std::string>& known);

// The row of `table` that has this name.
template <class Table>
const auto& find_named(std::string_view kind, std::string_view name, const Table& table) {
  std::vector<std::string> known;
  for (const auto& row : table) {
    if (row.name == name) return row;
    known.emplace_back(row.name);
  }
  throw unknown_name(kind, std::string(name), known);
}

// Progress and warnings go to stderr.
void note(std::string_view message);
void warn(std::string_view message);

}  // namespace flashcaps
