#include "command.h"

namespace flashcaps::cli {

void add_explain(CLI::App& app) {
  const auto request = std::make_shared<api::ExplainRequest>();
  const auto show = [request](const std::vector<api::Explanation>& explanations) {
    for (const api::Explanation& of : explanations) print("{}: {}\n", of.path, of.label);
    print("wrote {}\n", request->out.string());
  };
  CLI::App* command = add_command(
      app, "explain", "Draw where a model finds a class", [request] { return api::explain(*request); }, show);
  command->add_option("MODEL", request->model, "A .safetensors file or a run folder")->required();
  command->add_option("PATH", request->paths, "Image files, folders of them, or files of arrays")->required();
  command->add_option("--out", request->out, "FILE.png, with a row for each image")->required();
  command->add_option("--label", request->label, "The class to look for; by default each image's best");
  add_reading_options(*command, request->reading);
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
