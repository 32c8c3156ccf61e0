#include <fmt/format.h>

#include "command.h"

namespace flashcaps::cli {
namespace {

// Beyond these a table would not be read; --json has them whole.
constexpr size_t kMostClassRows = 100;
constexpr size_t kMostConfusionColumns = 20;

std::string percent(const Json& fraction) {
  return fraction.is_null() ? "-" : fmt::format("{:.2f}%", 100 * fraction.get<double>());
}
std::string decimal(const Json& value) { return value.is_null() ? "-" : fmt::format("{:.3f}", value.get<double>()); }

void print_classes(const Json& score) {
  constexpr const char* kRow = "{:>3} {:>7} {:>10} {:>7} {:>12} {:>6} {:>8}  {}\n";
  print("\n");
  print(kRow, "", "images", "precision", "recall", "specificity", "F1", "ROC AUC", "class");
  for (size_t number = 0; const Json& of : score["per_class"]) {
    print(kRow, number++, of["count"].get<int64_t>(), decimal(of["precision"]), decimal(of["recall"]),
          decimal(of["specificity"]), decimal(of["f1"]), decimal(of["roc_auc"]), of["class"].get<std::string>());
  }
}

void print_confusion(const Json& score) {
  const Json& matrix = score["confusion_matrix"];
  const size_t width = score["count"].dump().size() + 2;
  print("\nlabels in rows, predictions in columns\n   ");
  for (size_t column = 0; column < matrix.size(); ++column) print("{:>{}}", column, width);
  for (size_t row = 0; row < matrix.size(); ++row) {
    print("\n{:>3}", row);
    for (const Json& images : matrix[row]) print("{:>{}}", images.get<int64_t>(), width);
    print("  {}", score["classes"][row].get<std::string>());
  }
  print("\n");
}

std::string auc_of(const Json& score) {
  const Json& interval = score["roc_auc_interval"];
  return decimal(score["roc_auc"]) +
         (interval.is_null() ? "" : fmt::format(" ({} to {})", decimal(interval[0]), decimal(interval[1])));
}

void print_several_labels(const Json& score) {
  print("mean average precision {} on {} images (split: {})\n", decimal(score["mean_average_precision"]),
        score["count"].dump(), score["split"].get<std::string>());
  print("micro F1 {}, macro F1 {}, exact matches {}, ROC AUC {}\n", decimal(score["micro_f1"]),
        decimal(score["macro_f1"]), percent(score["exact_match"]), auc_of(score));
}

void print_one_label(const Json& score) {
  print("accuracy {} on {} images (split: {})\n", percent(score["accuracy"]), score["count"].get<int64_t>(),
        score["split"].get<std::string>());
  print("95% interval {} to {}; always answering the largest class gives {}\n", percent(score["accuracy_interval"][0]),
        percent(score["accuracy_interval"][1]), percent(score["majority_share"]));
  print("balanced accuracy {}, macro F1 {}, ROC AUC {}\n", percent(score["balanced_accuracy"]),
        decimal(score["macro_f1"]), auc_of(score));
}

void print_score(const Json& score) {
  (score.contains("micro_f1") ? print_several_labels : print_one_label)(score);
  if (!score["calibration_error"].is_null()) print("calibration error {}\n", decimal(score["calibration_error"]));
  if (score["classes"].size() <= kMostClassRows) print_classes(score);
  if (score["classes"].size() <= kMostConfusionColumns && !score["confusion_matrix"].is_null()) print_confusion(score);
}

void print_pairs(const Json& score) {
  print("accuracy {} on {} pairs (split: {}), and {} of their labels found, with the head sliding\n",
        percent(score["accuracy"]), score["count"].get<int64_t>(), score["split"].get<std::string>(),
        percent(score["labels_found"]));
  print("{} and {} with the whole map at once; {} on single images\n", percent(score["whole_map"]["accuracy"]),
        percent(score["whole_map"]["labels_found"]), percent(score["singles"]["accuracy"]));
}

void print_mass(const Json& layers) {
  if (!layers.empty()) print("\nparents that carry mass\n");
  for (const Json& layer : layers) {
    print("{:<8} {:.1f} of {} on average, {} somewhere\n", layer["layer"].get<std::string>(),
          layer["mean_carrying"].get<double>(), layer["parents"].get<int64_t>(), layer["ever_carrying"].get<int64_t>());
  }
}

void print_robustness(const Json& warps) {
  print("\naccuracy of single images at each strength\n");
  for (const auto& [name, series] : warps.items()) {
    print("{:<7}", name);
    for (const Json& point : series)
      print("{:>6g}: {:>7}", point["strength"].get<double>(), percent(point["accuracy"]));
    print("\n");
  }
}

void print_probes(const Json& probes) {
  const Json& fitted = probes["fitted_on"];
  print("\nprobes of the {} features, {}\nlinear {}, {} nearest neighbours {}\n",
        probes["features"] == "global" ? "global" : "capsule",
        fitted.is_null() ? "cross-validated" : fmt::format("fitted on {} training images", fitted.dump()),
        percent(probes["linear_accuracy"]), probes["neighbors"].dump(), percent(probes["knn_accuracy"]));
}

void print_caveats(const Json& score) {
  if (score["seen"] > 0) print("left out {} images that the model has learnt from\n", score["seen"].dump());
  if (score["skipped"] > 0) print("skipped {} unreadable images\n", score["skipped"].dump());
  if (score["chose_epoch"] > 0)
    print("{} of the images scored chose the best epoch or a threshold, so the score is likely too high\n",
          score["chose_epoch"].dump());
}

void print_result(const Json& result) {
  print_caveats(result);
  (result.contains("singles") ? print_pairs : print_score)(result);
  print_mass(result["mass"]);
  if (result.contains("probes")) print_probes(result["probes"]);
  if (result.contains("robustness")) print_robustness(result["robustness"]);
}

}  // namespace

void add_eval(CLI::App& app) {
  const auto request = std::make_shared<api::EvalRequest>();
  CLI::App* command = add_command(
      app, "eval", "Score a model on labelled data", [request] { return api::evaluate(*request); }, print_result);
  command->add_option("MODEL", request->model, "A .safetensors file or a run folder")->required();
  command->add_option("--data", request->data, "The data set")->required();
  command->add_option("--split", request->split, "train, val, test or all; by default the test or held-out images");
  command->add_option("--predictions", request->predictions, "Write each image's truth, prediction and probabilities")
      ->type_name("FILE.csv");
  command->add_option("--curves", request->curves, "Write the ROC, precision-recall and reliability curves")
      ->type_name("FILE.csv");
  command->add_flag("--pairs", request->pairs, "Stack images of different classes in twos, and ask for both labels");
  command->add_flag("--robustness", request->robustness, "Also score rotated, shifted, scaled and sheared images");
  command->add_flag("--probes", request->probes,
                    "Also score nearest neighbours and a linear probe on the model's features");
  add_features_option(*command, request->features);
  command->add_option("--limit", request->limit, "Score a seeded, stratified sample of this many images")
      ->check(positive());
  command->add_option("--batch-size", request->compute.batch_size, "Images at a time")->check(positive());
  add_reading_options(*command, request->reading);
  add_compute_options(*command, request->compute);
}

}  // namespace flashcaps::cli
