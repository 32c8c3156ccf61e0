#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "api/api.h"
#include "json.h"
#include "run.h"

namespace flashcaps::cli {

void add_train(CLI::App& app, const Python& python);
void add_eval(CLI::App& app);
void add_threshold(CLI::App& app);
void add_predict(CLI::App& app);
void add_explain(CLI::App& app);
void add_review(CLI::App& app);
void add_embed(CLI::App& app);
void add_neighbors(CLI::App& app);
void add_report(CLI::App& app);
void add_export(CLI::App& app, const Python& python);
void add_inspect(CLI::App& app);
void add_bench(CLI::App& app);
void add_reproduce(CLI::App& app);

// These throw if stdout cannot take the text. If its reader has left, as `head` does, the process ends in silence.
void write_to_stdout(std::string_view text);
void flush_stdout();

// In place of fmt::print, which writes into the stream's own buffer, and past its end once a write has failed.
template <class... Args>
void print(fmt::format_string<Args...> format, Args&&... args) {
  write_to_stdout(fmt::format(format, std::forward<Args>(args)...));
}

CLI::Option* add_json_flag(CLI::App& command);

// As JSON if that flag was given, and otherwise by `show`.
template <class Result, class Show>
void print_result(const CLI::Option* json_flag, const Result& result, const Show& show) {
  *json_flag ? print("{}\n", to_text(result, 2)) : show(result);
}

// Adds a command with `--json`, which prints what `run` gives.
template <class Run, class Show>
CLI::App* add_command(CLI::App& app, const std::string& name, const std::string& summary, Run run, Show show) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->callback([json = add_json_flag(*command), run = std::move(run), show = std::move(show)] {
    print_result(json, run(), show);
  });
  return command;
}

// Once training starts, SIGINT and SIGTERM ask it to save and stop.
void stop_on_signals(std::function<void()>& on_start, std::function<bool()>& should_stop);

// --set KEY=VALUE, any number of times.
void add_set_option(CLI::App& command, Json& settings, const std::string& help);

// --set and --strict.
void add_reading_options(CLI::App& command, api::DataOptions& reading);

void add_features_option(CLI::App& command, std::optional<std::string>& features);

void add_threads_option(CLI::App& command, int64_t& threads);

// --device and --threads.
void add_compute_options(CLI::App& command, api::Compute& compute);

// These give a dash for a missing value.
std::string percent(std::optional<double> fraction, const char* unit = "%");
std::string decimal(std::optional<double> value, int digits = 3);

void print_figures(const tasks::Figures& figures, const eval::Caveats& caveats);
// For a count of at least one.
CLI::Validator positive();

}  // namespace flashcaps::cli
