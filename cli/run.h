// The whole command, for the executable and for `python -m flashcaps`.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace flashcaps::cli {

// The parts that take Python.
struct Python {
  // Returns the file's contents.
  std::function<std::string(const std::filesystem::path& model, bool in_int8)> export_onnx;
  // Returns JSON.
  std::function<std::string(const std::filesystem::path& model, const std::string& exported,
                            const std::filesystem::path& data)>
      check_onnx;
  // Meets the other ranks, at the URL or where torchrun says. Returns the name of their process group.
  std::function<std::string(const std::optional<std::string>& url)> join_ranks;
};

// `arguments` follow the program's name. Returns the exit code. It sets the process's allocator and signal handlers.
int run(const std::vector<std::string>& arguments, const Python& python);

}  // namespace flashcaps::cli
