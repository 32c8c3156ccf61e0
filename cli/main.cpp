#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/errors.h"
#include "base/machine.h"
#include "run.h"

namespace {

// Hands the whole command to the Python whose launcher started this executable, or else to that on the path.
[[noreturn]] void become_python(const std::vector<std::string>& arguments) {
  const std::string python = flashcaps::environment("FLASHCAPS_PYTHON").value_or("python3");
  // -P keeps a module in the current folder from standing in for ours.
  std::vector<const char*> words{python.c_str(), "-P", "-m", "flashcaps"};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  execvp(words.front(), const_cast<char**>(words.data()));
  throw flashcaps::Error("this needs python3 with the flashcaps package: {}", std::strerror(errno));
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto in_python = [&](const auto&... /*any*/) -> std::string { become_python(arguments); };
  return flashcaps::cli::run(arguments, {in_python, in_python, in_python});
}
