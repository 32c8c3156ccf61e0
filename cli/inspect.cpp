#include <fmt/ranges.h>

#include "command.h"

namespace flashcaps::cli {
namespace {

std::string in_words(const Json& value) {
  if (!value.is_structured()) return value.is_string() ? value.get<std::string>() : value.dump();
  std::vector<std::string> parts;
  for (const auto& [key, part] : value.items()) parts.push_back((value.is_object() ? key + " " : "") + in_words(part));
  return fmt::format("{}", fmt::join(parts, value.is_object() ? "; " : ", "));
}

}  // namespace

void add_inspect(CLI::App& app) {
  const auto path = std::make_shared<api::Path>();
  const auto print = [](const Json& summary) {
    for (const auto& [key, value] : summary.items()) fmt::print("{:<15}{}\n", key, in_words(value));
  };
  add_command(
      app, "inspect", "Describe a data set or a model", [path] { return api::inspect(*path); }, print)
      ->add_option("PATH", *path, "A data set, a .safetensors file or a run folder")
      ->required();
}

}  // namespace flashcaps::cli
