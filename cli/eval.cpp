#include <fmt/format.h>

#include "command.h"

namespace flashcaps::cli {

void add_eval(CLI::App& app) {
  const auto request = std::make_shared<api::EvalRequest>();
  const auto print = [](const Json& score) {
    fmt::print("accuracy {:.2f}% on {} images (split: {})\n", 100 * score["accuracy"].get<double>(),
               score["count"].get<int64_t>(), score["split"].get<std::string>());
  };
  CLI::App* command =
      add_command(app, "eval", "Score a model on labelled data", [request] { return api::eval(*request); }, print);
  command->add_option("MODEL", request->model, "A .safetensors file or a run folder")->required();
  command->add_option("--data", request->data, "The data set")->required();
  command->add_option("--split", request->split, "train, val, test or all; by default the test or held-out images");
  command->add_option("--limit", request->limit, "Score a seeded sample of this many images")->check(positive());
  command->add_option("--batch-size", request->compute.batch_size, "Images at a time")->check(positive());
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
