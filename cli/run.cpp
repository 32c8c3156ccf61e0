#include <c10/util/Exception.h>
#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>

#include "base/errors.h"
#include "base/host.h"
#include "base/version.h"
#include "command.h"

namespace flashcaps::cli {
namespace {

enum ExitCode : uint8_t { kSuccess = 0, kFailure = 1, kWrongCall = 2 };

// glibc unmaps large blocks when they are freed, and faulting them back in can cost a third of a step. Only the
// command does this: the library must leave its host's allocator alone.
void keep_freed_pages() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
}

// The next file opened would take a closed stream's number, and with it all that is printed there. Writes to the
// stand-in fail, as they would have.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

ExitCode fail(ExitCode code, std::string_view message) {
  write_to_stderr(fmt::format("error: {}\n", message.substr(0, message.find('\n'))));
  return code;
}

// CLI11 would say only that the word was not expected.
void refuse_unknown_words(const CLI::App& app) {
  const CLI::App& current = app.get_subcommands().empty() ? app : *app.get_subcommands().front();
  for (const std::string& word : current.remaining()) {
    std::vector<std::string> known;
    if (word.starts_with('-')) {
      for (const CLI::Option* option : current.get_options()) {
        if (option->nonpositional()) known.push_back(option->get_name());
      }
      throw unknown_name("option", word.substr(0, word.find('=')), known);
    }
    for (const CLI::App* command : current.get_subcommands({})) known.push_back(command->get_name());
    if (!known.empty()) throw unknown_name("command", word, known);
  }
}

ExitCode parse_and_run(const std::vector<std::string>& arguments, const Python& python) {
  CLI::App app("Fast capsule networks: train on images, evaluate, predict and search.", "flashcaps");
  app.set_version_flag("--version", fmt::format("flashcaps {} ({})", version(), commit()));
  app.require_subcommand(1);
#if CLI11_VERSION_MAJOR > 2 || CLI11_VERSION_MINOR >= 6
  app.get_formatter()->enable_footer_formatting(false);
#endif
  add_train(app, python);
  for (const auto add :
       {add_eval, add_threshold, add_predict, add_explain, add_review, add_embed, add_neighbors, add_report})
    add(app);
  add_export(app, python);
  for (const auto add : {add_inspect, add_bench, add_reproduce}) add(app);
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& request) {
    app.exit(request);
    std::cout.flush();
  } catch (const CLI::ParseError& error) {
    refuse_unknown_words(app);
    throw UsageError("{}; see --help", error.what());
  }
  flush_stdout();
  return kSuccess;
}

}  // namespace

int run(const std::vector<std::string>& arguments, const Python& python) {
  keep_freed_pages();
  occupy_closed_streams();
  set_host({});
  setenv("NVIDIA_TF32_OVERRIDE", "0", 0);  // Otherwise a GPU's convolutions in fp32 keep ten bits of each value.
  std::signal(SIGXFSZ, SIG_IGN);           // A file-size limit then fails the write, as a full disk does.
  std::signal(SIGPIPE, SIG_IGN);           // Training goes on when the reader of its progress leaves.
  try {
    return parse_and_run(arguments, python);
  } catch (const UsageError& error) {
    return fail(kWrongCall, error.what());
  } catch (const c10::OutOfMemoryError&) {
    return fail(kFailure, kGpuOutOfMemory);
  } catch (const c10::Error& error) {
    return fail(kFailure, error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    return fail(kFailure, "out of memory; lower --batch-size or --image-size");
  } catch (const std::exception& error) {
    return fail(kFailure, error.what());
  }
}

}  // namespace flashcaps::cli
