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
template <class Finding, class Describe>
void print_findings(const char* title, const std::vector<Finding>& findings, const Describe& describe) {
  constexpr size_t kMostShown = 20;
  print("{}: {}\n", title, findings.empty() ? "none" : std::to_string(findings.size()));
  for (size_t at = 0; at < std::min(findings.size(), kMostShown); ++at)
    print("  {}\n", std::invoke(describe, findings[at]));
  if (findings.size() > kMostShown) print("  --json lists them all\n");
}

void print_class_counts(const api::DataSummary& summary) {
  for (const auto& [split, counts] : summary.class_counts) print("{:>8}", split);
  print("  class\n");
  for (size_t label = 0; label < summary.classes.size(); ++label) {
    for (const auto& [split, counts] : summary.class_counts) print("{:>8}", counts[label]);
    print("  {}\n", summary.classes[label]);
  }
  cli::print("{:>8}  in all {} classes\n\n", fmt::join(summary.sizes, ""), summary.classes.size());
}

void print_data(const api::DataSummary& summary) {
  cli::print("{}\n  {}\n\n", describe(summary.reading), fmt::join(summary.examples, "\n  "));
  print("task           {}\n", summary.task);
  print("layout         {}\nshapes         {}\nvalue_range    {}\n", summary.reading.kind(),
        in_words(api::commonest_shapes(summary)), in_words(summary.value_range));
  if (const auto& origin = summary.groups_inferred_from; summary.groups > 0)
    print("groups         {}{}\n", summary.groups, origin ? ", from " + *origin : "");
  print("\n");
  print_class_counts(summary);
  print_findings("unreadable images", summary.unreadable, &api::DataSummary::Unreadable::reason);
  print_findings("copies of an image in two splits", summary.duplicates, [](const auto& copies) {
    return fmt::format("{} ({}) = {} ({}){}", copies.front().path, copies.front().split, copies.back().path,
                       copies.back().split, copies.size() > 2 ? " and more" : "");
  });
  if (summary.groups > 0) print_findings("groups in two splits", summary.groups_in_two_splits, std::identity());
}

// Every field that it has.
void print_model(const Json& summary) {
  for (const auto& [key, value] : summary.items()) {
    if (!value.is_null()) print("{:<15}{}\n", key, in_words(value));
  }
}

}  // namespace

void add_inspect(CLI::App& app) {
  const auto request = std::make_shared<api::InspectRequest>();
  CLI::App* command = app.add_subcommand("inspect", "Describe a data set or a model");
  command->callback([request, json = add_json_flag(*command)] {
    const api::InspectResult result = api::inspect(*request);
    if (const auto* data = std::get_if<api::DataSummary>(&result)) return print_result(json, *data, print_data);
    print_result(json, std::get<api::ModelSummary>(result), print_model);
  });
  command->add_option("PATH", request->path, "A data set, a .safetensors file or a run folder")->required();
  command->add_option("--table", request->table, "Write the reading as a table, to edit and give as DATA")
      ->type_name("FILE.csv");
  add_reading_options(*command, request->reading);
  add_threads_option(*command, request->threads);
}

}  // namespace flashcaps::cli
