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

// The first few, each on a line of its own.
void print_findings(const char* title, const Json& findings, const std::function<std::string(const Json&)>& describe) {
  constexpr size_t kMostShown = 20;
  print("{}: {}\n", title, findings.empty() ? "none" : std::to_string(findings.size()));
  for (size_t at = 0; at < std::min(findings.size(), kMostShown); ++at) print("  {}\n", describe(findings[at]));
  if (findings.size() > kMostShown) print("  --json lists them all\n");
}

void print_data(const Json& summary) {
  print("{}\n", in_words(summary["reading"]["sentence"]));
  for (const Json& example : summary["examples"]) print("  {}\n", in_words(example));
  print("\n");
  for (const char* key : {"layout", "shapes", "value_range"}) print("{:<15}{}\n", key, in_words(summary[key]));
  if (const Json& origin = summary["groups_inferred_from"]; summary["groups"] > 0)
    print("{:<15}{}{}\n", "groups", in_words(summary["groups"]), origin.is_null() ? "" : ", from " + in_words(origin));
  const auto print_row = [&](const std::string& name, const auto& cell) {
    for (const auto& [split, counts] : summary["class_counts"].items()) print("{:>8}", cell(split, counts));
    print("  {}\n", name);
  };
  print("\n");
  print_row("class", [](const std::string& split, const Json& /*counts*/) { return split; });
  for (size_t label = 0; label < summary["classes"].size(); ++label) {
    print_row(summary["classes"][label],
              [&](const std::string& /*split*/, const Json& counts) { return counts[label].dump(); });
  }
  print_row(fmt::format("in all {} classes\n", summary["classes"].size()),
            [&](const std::string& split, const Json& /*counts*/) { return summary["splits"][split].dump(); });
  print_findings("unreadable images", summary["unreadable"],
                 [](const Json& image) { return in_words(image["reason"]); });
  print_findings("copies of an image in two splits", summary["duplicates"], [](const Json& images) {
    const auto place = [](const Json& image) {
      return fmt::format("{} ({})", in_words(image["path"]), in_words(image["split"]));
    };
    return fmt::format("{} = {}{}", place(images.front()), place(images.back()), images.size() > 2 ? " and more" : "");
  });
  if (summary["groups"] > 0) print_findings("groups in two splits", summary["groups_in_two_splits"], in_words);
}

void print_summary(const Json& summary) {
  if (summary.contains("layout")) return print_data(summary);
  for (const auto& [key, value] : summary.items()) {
    if (!value.is_null()) print("{:<15}{}\n", key, in_words(value));
  }
}

}  // namespace

void add_inspect(CLI::App& app) {
  const auto request = std::make_shared<api::InspectRequest>();
  CLI::App* command = add_command(
      app, "inspect", "Describe a data set or a model",
      [request] { return std::visit([](const auto& summary) { return Json(summary); }, api::inspect(*request)); },
      print_summary);
  command->add_option("PATH", request->path, "A data set, a .safetensors file or a run folder")->required();
  command->add_option("--table", request->table, "Write the reading as a table, to edit and give as DATA")
      ->type_name("FILE.csv");
  add_reading_options(*command, request->reading);
  add_threads_option(*command, request->threads);
}

}  // namespace flashcaps::cli
