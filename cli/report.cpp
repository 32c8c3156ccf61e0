#include <fmt/format.h>

#include "command.h"
#include "io/csv.h"

namespace flashcaps::cli {
namespace {

void print_groups(const api::ReportResult& result) {
  constexpr const char* kRow = "{:>4}  {:<5} {:>{}} {:>7}  {}\n";
  const size_t width = std::max<size_t>(8, result.metric.size());
  print(kRow, "runs", "split", result.metric, width, "spread", "group");
  for (const report::RunGroup& group : result.groups)
    print(kRow, group.runs.size(), group.split.value_or("-"), percent(group.mean), width, percent(group.std, ""),
          group.name);
  for (const report::GroupDifference& of : result.differences) {
    print("group {} less group {}: {} points, 95% interval {} to {}, p = {:.2g}\n", of.second, of.first,
          percent(of.difference, ""), percent(of.interval[0], ""), percent(of.interval[1], ""), of.p_value);
  }
  for (const api::Path& chart : result.charts) print("chart: {}\n", chart.string());
  print("report: {}\n", result.report.string());
}

void print_run_table(const api::ReportResult& result) {
  // Numbers are written as in JSON, with all their digits.
  const auto cell = [](const Json& value) {
    return value.is_null() ? "" : value.is_string() ? io::csv_text(value) : value.dump();
  };
  print("run,seed,fold,steps,seconds,{},split,group,mean,std\n", result.metric);
  for (const report::RunGroup& group : result.groups) {
    for (const report::RunSummary& run : group.runs) {
      print("{},{},{},{},{},{},{},{},{},{}\n", cell(run.run), run.seed, cell(run.fold), run.steps, cell(run.seconds),
            cell(run.value), cell(group.split), cell(group.name), cell(group.mean), cell(group.std));
    }
  }
}

}  // namespace

void add_report(CLI::App& app) {
  const auto request = std::make_shared<api::ReportRequest>();
  const auto csv = std::make_shared<bool>(false);
  CLI::App* command = add_command(
      app, "report", "Write a run's page again, or compare runs", [request] { return api::write_report(*request); },
      [csv](const api::ReportResult& result) { (*csv ? print_run_table : print_groups)(result); });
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
