#include <fmt/ranges.h>

#include "command.h"
#include "io/csv.h"

namespace flashcaps::cli {
namespace {

void print_predictions(const Json& predictions) {
  for (const Json& prediction : predictions) {
    std::vector<std::string> ranked;
    for (const auto& [label, score] : prediction["scores"].items()) {
      ranked.push_back(fmt::format("{} ({:.3f})", label, score.get<double>()));
    }
    print("{}: {}\n", prediction["path"].get<std::string>(), fmt::join(ranked, ", "));
  }
}

void print_prediction_table(const Json& predictions) {
  print("path,label,score");
  for (size_t rank = 2; rank <= predictions.front()["scores"].size(); ++rank) print(",label_{0},score_{0}", rank);
  for (const Json& prediction : predictions) {
    print("\n{}", io::csv_text(prediction["path"]));
    for (const auto& [label, score] : prediction["scores"].items())
      print(",{},{:.6f}", io::csv_text(label), score.get<double>());
  }
  print("\n");
}

}  // namespace

void add_predict(CLI::App& app) {
  const auto request = std::make_shared<api::PredictRequest>();
  const auto csv = std::make_shared<bool>(false);
  CLI::App* command = add_command(
      app, "predict", "Classify images", [request] { return api::predict(*request); },
      [csv](const Json& predictions) { (*csv ? print_prediction_table : print_predictions)(predictions); });
  command->add_option("MODEL", request->model, "A .safetensors file or a run folder")->required();
  command->add_option("PATH", request->paths, "Image files, folders of them, or files of arrays")->required();
  command->add_option("--topk", request->topk, "Classes to list for each image")
      ->check(positive())
      ->capture_default_str();
  command->add_option("--image-size", request->image_size,
                      "N or HxW, larger than the model's: it then looks for each class all over the image");
  command->add_flag("--csv", *csv, "Print the result as CSV")->excludes("--json");
  add_reading_options(*command, request->reading);
  command->add_option("--batch-size", request->compute.batch_size, "Images at a time")->check(positive());
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
