#include <fmt/format.h>

#include "command.h"
#include "io/output.h"

namespace flashcaps::cli {
namespace {

// By our key in its metadata, as Protocol Buffers write that.
bool is_exported_model(const io::Path& path) {
  return io::map_file(path).view.rfind("\n\nscore_kind\x12") != std::string_view::npos;
}

}  // namespace

void add_export(CLI::App& app, const Python& python) {
  const auto model = std::make_shared<api::Path>();
  const auto out = std::make_shared<api::Path>();
  const auto run = [=] {
    const io::Output file(io::with_extension(*out, "--out", ".onnx"),
                          {"a model that flashcaps exported", is_exported_model});
    file.write({python.export_onnx(*model)});
    return Json{{"out", out->string()}, {"format", "onnx"}};
  };
  CLI::App* command = add_command(app, "export", "Write a model for other runtimes", run,
                                  [out](const Json& /*result*/) { print("wrote {}\n", out->string()); });
  command->add_option("MODEL", *model, "A .safetensors file or a run folder")->required();
  command->add_option("--format", "onnx")->check(CLI::IsMember({"onnx"}, CLI::ignore_case).description(""));
  command->add_option("--out", *out, "FILE.onnx")->required();
}

}  // namespace flashcaps::cli
