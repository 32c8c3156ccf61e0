#include "command.h"

#include <atomic>
#include <csignal>

#include "base/errors.h"
#include "base/text.h"

namespace flashcaps::cli {
namespace {

[[noreturn]] void fail_to_write() {
  const int cause = errno;
  if (cause == EPIPE) {
    std::signal(SIGPIPE, SIG_DFL);
    std::raise(SIGPIPE);
  }
  throw system_failure("write", "the result", cause);
}

}  // namespace

void write_to_stdout(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) fail_to_write();
}

void flush_stdout() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail_to_write();
}

CLI::Option* add_json_flag(CLI::App& command) { return command.add_flag("--json", "Print the result as JSON"); }

void stop_on_signals(std::function<void()>& on_start, std::function<bool()>& should_stop) {
  static std::atomic<bool> requested;
  requested = false;
  on_start = [] {
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { requested = true; });
  };
  should_stop = [] { return requested.load(); };
}

void add_set_option(CLI::App& command, Json& settings, const std::string& help) {
  const auto set_each = [&settings](const std::vector<std::string>& assignments) {
    for (const std::string& assignment : assignments) {
      const size_t equals = assignment.find('=');
      if (equals == std::string::npos) throw UsageError("--set takes KEY=VALUE, got '{}'", assignment);
      std::string key = trimmed(assignment.substr(0, equals));
      std::ranges::replace(key, '-', '_');
      settings[key] = assignment.substr(equals + 1);
    }
  };
  command.add_option_function<std::vector<std::string>>("--set", set_each, help)
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void add_reading_options(CLI::App& command, api::DataOptions& reading) {
  add_set_option(command, reading.settings,
                 "Where things are in the data, as for train: layout, labels_key, label_pattern and others");
  command.add_flag("--strict", reading.strict, "Stop at an unreadable image, instead of skipping it");
}

void add_features_option(CLI::App& command, std::optional<std::string>& features) {
  command.add_option("--features", features, "capsules, or the global code, which is the default without labels")
      ->type_name("capsules|global");
}

void add_threads_option(CLI::App& command, int64_t& threads) {
  command.add_option("--threads", threads, "CPU threads; by default all cores")
      ->check(CLI::Range(1, 1024).description(""));
}

void add_compute_options(CLI::App& command, api::Compute& compute) {
  command.add_option("--device", compute.device, "auto, cpu or cuda[:N]");
  add_threads_option(command, compute.threads);
}

std::string percent(std::optional<double> fraction, const char* unit) {
  return fraction ? fmt::format("{:.2f}{}", 100 * *fraction, unit) : "-";
}

std::string decimal(std::optional<double> value, int digits) {
  return value ? fmt::format("{:.{}f}", *value, digits) : "-";
}

CLI::Validator positive() { return CLI::Range(1, 1'000'000'000).description(""); }

}  // namespace flashcaps::cli
