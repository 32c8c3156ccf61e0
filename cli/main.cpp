#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/errors.h"
#include "run.h"

namespace {

// Hands the whole command to the Python of the environment that holds this executable, or else to that on the path.
[[noreturn]] void become_python(const std::vector<std::string>& arguments) {
  const std::filesystem::path beside = std::filesystem::read_symlink("/proc/self/exe").replace_filename("python3");
  // -P keeps a module in the current folder from standing in for ours.
  std::vector<const char*> words{std::filesystem::exists(beside) ? beside.c_str() : "python3", "-P", "-m", "flashcaps"};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  execvp(words.front(), const_cast<char**>(words.data()));
  throw flashcaps::Error("this needs python3 with the flashcaps package: {}", std::strerror(errno));
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  return flashcaps::cli::run(arguments, {[&](const auto& /*model*/) -> std::string { become_python(arguments); },
                                         [&](const auto& /*url*/) -> std::string { become_python(arguments); }});
}
