#include <fmt/format.h>

#include "command.h"
#include "io/csv.h"

namespace flashcaps::cli {
namespace {

void print_groups(const Json& result) {
  constexpr const char* kRow = "{:>4}  {:<5} {:>8} {:>7}  {}\n";
  print(kRow, "runs", "split", "accuracy", "spread", "group");
  for (const Json& group : result["groups"]) {
    print(kRow, group["runs"].size(), group["split"].is_null() ? "-" : group["split"].get<std::string>(),
          in_points(group["mean"], "%"), in_points(group["std"], ""), group["name"].get<std::string>());
  }
  print("report: {}\n", result["report"].get<std::string>());
}

void print_run_table(const Json& result) {
  const auto cell = [](const Json& value) {
    return value.is_null() ? "" : value.is_string() ? io::csv_text(value) : value.dump();
  };
  print("run,seed,fold,steps,seconds,accuracy,split,group,mean,std\n");
  for (const Json& group : result["groups"]) {
    for (const Json& run : group["runs"]) {
      for (const char* field : {"run", "seed", "fold", "steps", "seconds", "accuracy"}) print("{},", cell(run[field]));
      print("{},{},{},{}\n", cell(group["split"]), cell(group["name"]), cell(group["mean"]), cell(group["std"]));
    }
  }
}

}  // namespace

void add_report(CLI::App& app) {
  const auto request = std::make_shared<api::ReportRequest>();
  const auto csv = std::make_shared<bool>(false);
  CLI::App* command = add_command(
      app, "report", "Write a run's page again, or compare runs", [request] { return api::write_report(*request); },
      [csv](const Json& result) { (*csv ? print_run_table : print_groups)(result); });
  command->add_option("RUN", request->runs, "Run folders")->required();
  command->add_option("--out", request->out, "FILE.html; by default RUN/report.html, or comparison.html for several");
  command->add_option("--data", request->data, "The run's data, if it has moved");
  command->add_flag("--csv", *csv, "Print a row for each run as CSV")->excludes("--json");
  command->add_option("--batch-size", request->compute.batch_size, "Images at a time")->check(positive());
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
