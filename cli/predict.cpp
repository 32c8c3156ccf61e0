#include <fmt/ranges.h>

#include "base/text.h"
#include "command.h"
#include "io/csv.h"

namespace flashcaps::cli {
namespace {

using Candidate = tasks::Prediction::Candidate;

void print_as_text(const api::ImagePrediction& prediction, bool /*first*/) {
  if (!prediction.is_of_classes()) return print("{}: {}\n", prediction.path, prediction.summary());
  std::vector<std::string> ranked;
  ranked.reserve(prediction.best.size());
  for (const auto& [label, score, probability] : prediction.best) {
    ranked.push_back(probability ? fmt::format("{} ({:.1f}%)", label, 100.0 * *probability)
                                 : fmt::format("{} ({:.3f})", label, score));
  }
  // Where the answer is not just the first of them.
  std::string answer;
  if (const auto& labels = prediction.labels) {
    answer = labels->empty() ? "no label; of " : fmt::format("{}; of ", fmt::join(*labels, "|"));
  } else if (prediction.label != prediction.best.front().label) {
    answer = prediction.label + ", by its threshold; of ";
  }
  cli::print("{}: {}{}{}\n", prediction.path, answer, fmt::join(ranked, ", "),
             prediction.unknown == true ? "; but it is unlike the training images" : "");
}

void print_as_csv(const api::ImagePrediction& prediction, bool first) {
  if (!prediction.is_of_classes()) {
    const auto cells = prediction.cells();
    if (first) cli::print("path,{}\n", fmt::join(std::views::keys(cells) | std::views::transform(io::csv_text), ","));
    return cli::print("{},{}\n", io::csv_text(prediction.path), fmt::join(std::views::values(cells), ","));
  }
  if (first) {
    print("path,label,score");
    for (size_t rank = 2; rank <= prediction.best.size(); ++rank) print(",label_{0},score_{0}", rank);
    print(",probability,unknown{}\n", prediction.labels ? ",labels" : "");
  }
  // A threshold may put the second of two classes first.
  std::vector<Candidate> ranked = prediction.best;
  std::ranges::stable_partition(ranked, [&](const Candidate& of) { return of.label == prediction.label; });
  print("{}", io::csv_text(prediction.path));
  for (const Candidate& candidate : ranked) print(",{},{:.6f}", io::csv_text(candidate.label), candidate.score);
  print(",{}",
        prediction.unknown ? fmt::format("{},{}", decimal(ranked.front().probability, 6), *prediction.unknown) : ",");
  if (prediction.labels) print(",{}", io::csv_text(fmt::format("{}", fmt::join(*prediction.labels, "|"))));
  print("\n");
}

// An element of an array that the caller closes.
void print_as_json(const api::ImagePrediction& prediction, bool first) {
  const std::string array_of_one = to_text(Json::array({Json(prediction)}), 2);
  print("{}{}", first ? '[' : ',', array_of_one.substr(1, array_of_one.size() - 3));
}

void print_sorting(const api::SortResult& result) {
  for (const auto& [name, count] : result.folders) print("{:>7}  {}\n", count, (result.folder / name).string());
  print("sorted {} of {} images ({}) into classes; {} are doubtful, and {} unlike the training images\n", result.sorted,
        result.count, percent(static_cast<double>(result.sorted) / static_cast<double>(result.count)), result.doubtful,
        result.unknown);
  if (result.held_out_precision) {
    print(
        "an image is doubtful below a probability of {}; {} of the held-out images reach that, and {} of those are "
        "right\n",
        decimal(result.least_confidence), percent(result.held_out_share), percent(result.held_out_precision));
  }
  if (result.already_there > 0) print("{} were there already, and stay where they are\n", result.already_there);
}

// "0.98", "98%" or "98"
double parse_precision(const std::string& text) {
  const bool is_percent = text.ends_with('%');
  double value = 0;
  if (!CLI::detail::lexical_cast(trimmed(text.substr(0, text.size() - (is_percent ? 1 : 0))), value))
    throw UsageError("--precision must look like 0.98 or 98%, got '{}'", text);
  return is_percent || value > 1 ? value / 100 : value;
}

}  // namespace

void add_predict(CLI::App& app) {
  const auto request = std::make_shared<api::PredictRequest>();
  CLI::App* command = app.add_subcommand("predict", "Give each image its classes, numbers, mask or anomaly score");
  CLI::Option* json = add_json_flag(*command);
  CLI::Option* csv = command->add_flag("--csv", "Print the result as CSV")->excludes(json);
  const auto sorting = std::make_shared<api::SortRequest>();
  CLI::Option* sorts = command->add_option("--sort-into", sorting->folder, "Copy each image into a folder of its class")
                           ->type_name("FOLDER")
                           ->excludes(csv);
  command
      ->add_option_function<std::string>(
          "--precision", [=](const std::string& text) { sorting->precision = parse_precision(text); },
          "The share of the sorted images that must be right; more of them then count as doubtful")
      ->type_name("98%")
      ->needs(sorts);
  command->callback([=] {
    if (*sorts) return print_result(json, api::sort_images(*request, *sorting), print_sorting);
    const auto show = *json ? print_as_json : *csv ? print_as_csv : print_as_text;
    bool first = true;
    api::predict(*request, [&](const auto& prediction) { show(prediction, std::exchange(first, false)); });
    if (*json) print("\n]\n");
  });
  command->add_option("MODEL", request->model, "A .safetensors file or a run folder")->required();
  command->add_option("PATH", request->paths, "Image files, folders of them, or files of arrays")->required();
  command->add_option("--topk", request->topk, "Classes to list for each image")
      ->check(positive())
      ->capture_default_str();
  command
      ->add_option_function<std::string>(
          "--image-size", [=](const std::string& size) { request->image_size = config::parse_image_size(size); },
          "N or HxW, larger than the model's: it then looks for each class all over the image")
      ->excludes(sorts);
  command->add_option("--masks", request->masks, "For a model of masks: write each image's as STEM.png")
      ->type_name("FOLDER")
      ->excludes(sorts);
  add_reading_options(*command, request->reading);
  command->add_option("--batch-size", request->compute.batch_size, "Images at a time")->check(positive());
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
