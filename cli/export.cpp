#include <fmt/format.h>

#include "api/outputs.h"
#include "command.h"

namespace flashcaps::cli {

void add_export(CLI::App& app, const Python& python) {
  const auto model = std::make_shared<api::Path>();
  const auto out = std::make_shared<api::Path>();
  const auto run = [=] {
    api::prepare_output(*out, "--out", ".onnx");
    python.export_onnx(*model, *out);
    return Json{{"out", out->string()}, {"format", "onnx"}};
  };
  CLI::App* command = add_command(app, "export", "Write a model for other runtimes", run,
                                  [](const Json& result) { print("wrote {}\n", result["out"].get<std::string>()); });
  command->add_option("MODEL", *model, "A .safetensors file or a run folder")->required();
  command->add_option("--format", "onnx")->check(CLI::IsMember({"onnx"}, CLI::ignore_case).description(""));
  command->add_option("--out", *out, "FILE.onnx")->required();
}

}  // namespace flashcaps::cli
