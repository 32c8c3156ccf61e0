#include <fmt/ranges.h>

#include "command.h"
#include "io/csv.h"

namespace flashcaps::cli {
namespace {

std::string labels_of(const Json& prediction) {
  return fmt::format("{}", fmt::join(prediction["labels"].get<std::vector<std::string>>(), "|"));
}

void print_as_text(const Json& prediction, bool /*first*/) {
  std::vector<std::string> ranked;
  const bool is_calibrated = !prediction["probabilities"].is_null();
  for (const auto& [label, score] : prediction["scores"].items()) {
    ranked.push_back(is_calibrated
                         ? fmt::format("{} ({:.1f}%)", label, 100 * prediction["probabilities"][label].get<double>())
                         : fmt::format("{} ({:.3f})", label, score.get<double>()));
  }
  // Where the answer is not just the first of them.
  std::string answer;
  if (prediction.contains("labels")) {
    answer = prediction["labels"].empty() ? "no label; of " : labels_of(prediction) + "; of ";
  } else if (prediction["label"] != prediction["scores"].begin().key()) {
    answer = prediction["label"].get<std::string>() + ", by its threshold; of ";
  }
  cli::print("{}: {}{}{}\n", prediction["path"].get<std::string>(), answer, fmt::join(ranked, ", "),
             prediction["unknown"] == true ? "; but it is unlike the training images" : "");
}

void print_as_csv(const Json& prediction, bool first) {
  if (first) {
    print("path,label,score");
    for (size_t rank = 2; rank <= prediction["scores"].size(); ++rank) print(",label_{0},score_{0}", rank);
    print(",probability,unknown{}\n", prediction.contains("labels") ? ",labels" : "");
  }
  print("{}", io::csv_text(prediction["path"]));
  // A threshold may put the second of two classes first.
  const std::string answer = prediction["label"];
  const Json& scores = prediction["scores"];
  print(",{},{:.6f}", io::csv_text(answer), scores[answer].get<double>());
  for (const auto& [label, score] : scores.items()) {
    if (label != answer) print(",{},{:.6f}", io::csv_text(label), score.get<double>());
  }
  if (prediction["unknown"].is_null()) {
    print(",,");
  } else {
    print(",{:.6f},{}", prediction["probabilities"][answer].get<double>(), prediction["unknown"].dump());
  }
  print("{}\n", prediction.contains("labels") ? "," + io::csv_text(labels_of(prediction)) : "");
}

// An element of an array that the caller closes.
void print_as_json(const Json& prediction, bool first) {
  const std::string array_of_one = to_text(Json::array({prediction}), 2);
  print("{}{}", first ? '[' : ',', array_of_one.substr(1, array_of_one.size() - 3));
}

}  // namespace

void add_predict(CLI::App& app) {
  const auto request = std::make_shared<api::PredictRequest>();
  CLI::App* command = app.add_subcommand("predict", "Classify images");
  CLI::Option* json = add_json_flag(*command);
  const CLI::Option* csv = command->add_flag("--csv", "Print the result as CSV")->excludes(json);
  command->callback([=] {
    const auto show = *json ? print_as_json : *csv ? print_as_csv : print_as_text;
    bool first = true;
    api::predict(*request, [&](const Json& prediction) { show(prediction, std::exchange(first, false)); });
    if (*json) print("\n]\n");
  });
  command->add_option("MODEL", request->model, "A .safetensors file or a run folder")->required();
  command->add_option("PATH", request->paths, "Image files, folders of them, or files of arrays")->required();
  command->add_option("--topk", request->topk, "Classes to list for each image")
      ->check(positive())
      ->capture_default_str();
  command->add_option_function<std::string>(
      "--image-size", [=](const std::string& size) { request->image_size = config::parse_image_size(size); },
      "N or HxW, larger than the model's: it then looks for each class all over the image");
  add_reading_options(*command, request->reading);
  command->add_option("--batch-size", request->compute.batch_size, "Images at a time")->check(positive());
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
