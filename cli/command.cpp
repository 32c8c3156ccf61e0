#include "command.h"

#include <fmt/format.h>

namespace flashcaps::cli {

CLI::App* add_command(CLI::App& app, const std::string& name, const std::string& summary, std::function<Json()> run,
                      std::function<void(const Json&)> print) {
  CLI::App* command = app.add_subcommand(name, summary);
  const CLI::Option* json = command->add_flag("--json", "Print the result as JSON");
  command->callback([json, run = std::move(run), print = std::move(print)] {
    const Json result = run();
    if (json->count() == 0) return print(result);
    fmt::print("{}\n", to_text(result, 2));
  });
  return command;
}

void add_compute_options(CLI::App& command, api::Compute& compute) {
  command.add_option("--device", compute.device, "auto, cpu or cuda[:N]");
  command.add_option("--threads", compute.threads, "CPU threads; by default all cores")
      ->check(CLI::Range(1, 1024).description(""));
}

CLI::Validator positive() { return CLI::Range(1, 1'000'000'000).description(""); }

}  // namespace flashcaps::cli
