// The whole command, for the executable and for `python -m flashcaps`.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace flashcaps::cli {

// Writes ONNX, which takes Python.
using Exporter = std::function<void(const std::filesystem::path& model, const std::filesystem::path& out)>;

// `arguments` follow the program's name. Returns the exit code. It sets the process's allocator and signal handlers.
int run(const std::vector<std::string>& arguments, const Exporter& exporter);

}  // namespace flashcaps::cli
