#include <fmt/ranges.h>

#include "command.h"
#include "io/output.h"

namespace flashcaps::cli {
namespace {

// By our key in its metadata, as Protocol Buffers write that.
bool is_exported_model(const io::Path& path) {
  return io::map_file(path).view.rfind("\n\nscore_kind\x12") != std::string_view::npos;
}

struct ExportRequest {
  api::Path model;
  std::optional<api::Path> out, check;
  std::string precision = "fp32";
};

Json export_model(const ExportRequest& request, const Python& python) {
  if (!request.out && !request.check) throw UsageError("export needs --out FILE.onnx, or --check DATA");
  std::optional<io::Output> file;
  if (request.out)
    file = io::Output(io::with_extension(*request.out, "--out", ".onnx"),
                      {"a model that flashcaps exported", is_exported_model});
  const std::string exported = python.export_onnx(request.model, request.precision == "int8");
  if (file) file->write({exported});
  Json result{{"out", request.out ? Json(request.out->string()) : Json()}, {"format", "onnx"}};
  if (request.check) result["check"] = Json::parse(python.check_onnx(request.model, exported, *request.check));
  return result;
}

// Python makes the check's result, so here it is JSON and no struct.
void print_export(const Json& result) {
  if (!result.at("out").is_null()) print("wrote {}\n", result.at("out").get<std::string>());
  if (!result.contains("check")) return;
  const Json& check = result.at("check");
  print("{} of {} images get the same labels as from predict\n", check.at("same_labels").get<int64_t>(),
        check.at("count").get<int64_t>());
  print("an image's {} differ by {:.4f} on average, and by {:.4f} at most\n", check.at("compared").get<std::string>(),
        check.at("mean_difference").get<double>(), check.at("largest_difference").get<double>());
  for (const Json& image : check.at("differing")) {
    const auto labels = [&](const char* of) { return image.at(of).get<std::vector<std::string>>(); };
    print("{}: {} from predict, {} exported\n", image.at("path").get<std::string>(),
          fmt::format("{}", fmt::join(labels("predict"), "|")), fmt::format("{}", fmt::join(labels("exported"), "|")));
  }
}

}  // namespace

void add_export(CLI::App& app, const Python& python) {
  const auto request = std::make_shared<ExportRequest>();
  CLI::App* command = add_command(
      app, "export", "Write a model for other runtimes", [=] { return export_model(*request, python); }, print_export);
  command->add_option("MODEL", request->model, "A .safetensors file or a run folder")->required();
  command->add_option("--format", "onnx")->check(CLI::IsMember({"onnx"}, CLI::ignore_case).description(""));
  command->add_option("--out", request->out, "FILE.onnx");
  command->add_option("--precision", request->precision, "fp32, or int8, which is smaller, faster and less exact")
      ->check(CLI::IsMember({"fp32", "int8"}).description(""));
  command->add_option("--check", request->check, "Compare it with predict on this image, or folder of images");
}

}  // namespace flashcaps::cli
