#include "command.h"

namespace flashcaps::cli {

void add_review(CLI::App& app) {
  const auto request = std::make_shared<api::ReviewRequest>();
  const auto show = [](const api::ReviewResult& result) {
    print("{} labels to check and {} images to label; open {}\n", result.suspects.size(), result.unlabeled.size(),
          result.page.string());
  };
  CLI::App* command = add_command(
      app, "review", "Write a page on which to correct labels and add new ones",
      [request] { return api::review(*request); }, show);
  command->add_option("MODEL", request->model, "A run folder; or a .safetensors file, with --data")->required();
  command->add_option("--data", request->data, "The labelled images; by default the run's own");
  command->add_option("--unlabeled", request->unlabeled, "A folder of images without labels; it may be given again")
      ->type_name("FOLDER")
      ->allow_extra_args(false);
  command->add_option("--count", request->count, "The most images of each kind")
      ->check(CLI::Range(1, 10'000).description(""))
      ->capture_default_str();
  command->add_option("--out", request->out, "FILE.html")->capture_default_str();
  add_reading_options(*command, request->reading);
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
