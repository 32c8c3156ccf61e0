#include <fmt/format.h>

#include "command.h"

namespace flashcaps::cli {
namespace {

void print_measurements(const Json& rows) {
  for (const Json& row : rows) {
    print("{:<17} batch {:<4} {}, {}, {} threads: ", row["workload"].get<std::string>(), row["batch"].get<int64_t>(),
          row["precision"].get<std::string>(), row[row["device"] == "cpu" ? "simd" : "device"].get<std::string>(),
          row["threads"].get<int64_t>());
    if (row.contains("error")) {
      print("error {:.1e}, within {:.0e}\n", row["error"].get<double>(), row["tolerance"].get<double>());
      continue;
    }
    print("{:.1f} ms, {:.0f} images/s\n", 1e3 * row["seconds"].get<double>(), row["images_per_second"].get<double>());
    if (!row.contains("parts")) continue;
    for (const auto& [part, seconds] : row["parts"].items())
      print("  {:<10} {:6.1f} ms\n", part, 1e3 * seconds.get<double>());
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
