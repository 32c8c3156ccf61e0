#include <fmt/format.h>

#include "command.h"
#include "io/csv.h"

namespace flashcaps::cli {
namespace {

void print_groups(const Json& result) {
  constexpr const char* kRow = "{:>4}  {:<5} {:>{}} {:>7}  {}\n";
  const std::string metric = result["metric"];
  const size_t width = std::max<size_t>(8, metric.size());
  print(kRow, "runs", "split", metric, width, "spread", "group");
  for (const Json& group : result["groups"]) {
    print(kRow, group["runs"].size(), group["split"].is_null() ? "-" : group["split"].get<std::string>(),
          in_points(group["mean"], "%"), width, in_points(group["std"], ""), group["name"].get<std::string>());
  }
  for (const Json& of : result["differences"]) {
    print("group {} less group {}: {} points, 95% interval {} to {}, p = {:.2g}\n", of["second"].dump(),
          of["first"].dump(), in_points(of["difference"], ""), in_points(of["interval"][0], ""),
          in_points(of["interval"][1], ""), of["p_value"].get<double>());
  }
  for (const Json& chart : result["charts"]) print("chart: {}\n", chart.get<std::string>());
  print("report: {}\n", result["report"].get<std::string>());
}

void print_run_table(const Json& result) {
  const auto cell = [](const Json& value) {
    return value.is_null() ? "" : value.is_string() ? io::csv_text(value) : value.dump();
  };
  print("run,seed,fold,steps,seconds,{},split,group,mean,std\n", result["metric"].get<std::string>());
  for (const Json& group : result["groups"]) {
    for (const Json& run : group["runs"]) {
      for (const char* field : {"run", "seed", "fold", "steps", "seconds", "value"}) print("{},", cell(run[field]));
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
  command->add_option("--metric", request->metric,
                      "What to compare, such as roc_auc or macro_f1; by default the accuracy");
  command->add_option("--split", request->split,
                      "Score the runs anew on this split, such as test, and test their differences");
  command->add_option("--svg", request->charts, "Also save the page's charts in this folder")->type_name("FOLDER");
  command->add_flag("--csv", *csv, "Print a row for each run as CSV")->excludes("--json");
  command->add_option("--batch-size", request->compute.batch_size, "Images at a time")->check(positive());
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
