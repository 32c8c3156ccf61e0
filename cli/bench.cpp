#include <fmt/format.h>

#include "command.h"

namespace flashcaps::cli {
namespace {

void print_measurements(const std::vector<api::Measurement>& rows) {
  for (const api::Measurement& row : rows) {
    print("{:<17} batch {:<4} {}, {}, {} threads: ", row.workload, row.batch, config::name_of(row.precision),
          row.device == "cpu" ? row.simd : row.device, row.threads);
    if (row.error && row.tolerance) print("error {:.1e}, within {:.0e}\n", *row.error, *row.tolerance);
    if (row.seconds)
      print("{:.1f} ms, {:.0f} images/s\n", 1e3 * *row.seconds, static_cast<double>(row.batch) / *row.seconds);
    for (const auto& [part, seconds] : row.parts) print("  {:<10} {:6.1f} ms\n", part, 1e3 * seconds);
  }
}

}  // namespace

void add_bench(CLI::App& app) {
  const auto request = std::make_shared<api::BenchRequest>();
  CLI::App* command = add_command(
      app, "bench", "Time the operators and a training step on this machine",
      [request] { return api::bench(*request); }, print_measurements);
  command->add_option(
      "WORKLOAD", request->workload,
      "dynamic10, dynamic100, vb, em, conv3x3, conv9x9, capsnet, attention-capsnet or deep-capsnet; by default all");
  command->add_flag("--check", request->check, "Compare the operators with their float64 definitions instead");
  const auto set_precision = [=](const std::string& name) {
    request->precision = config::Asked(Json{{"precision", name}}).of_run().precision;
  };
  command->add_option_function<std::string>("--precision", set_precision, "auto, fp32 or bf16");
  command->add_option("--batch-size", request->batch_size, "In place of the workload's own")->check(positive());
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
