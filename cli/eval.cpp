#include <fmt/format.h>

#include "command.h"

namespace flashcaps::cli {
namespace {

// Beyond these a table would not be read; --json has them whole.
constexpr size_t kMostClassRows = 100;
constexpr size_t kMostConfusionColumns = 20;

void print_classes(const api::EvalResult& result) {
  constexpr const char* kRow = "{:>3} {:>7} {:>10} {:>7} {:>12} {:>6} {:>8}  {}\n";
  print("\n");
  print(kRow, "", "images", "precision", "recall", "specificity", "F1", "ROC AUC", "class");
  for (size_t label = 0; label < result.classes.size(); ++label) {
    const tasks::ClassMetrics& of = result.metrics.classes[label];
    print(kRow, label, of.count, decimal(of.precision), decimal(of.recall), decimal(of.specificity), decimal(of.f1),
          decimal(of.auc), result.classes[label]);
  }
}

void print_confusion(const api::EvalResult& result) {
  const size_t width = std::to_string(result.metrics.count).size() + 2;
  auto images = result.metrics.confusion;
  print("\nlabels in rows, predictions in columns\n   ");
  for (size_t column = 0; column < result.classes.size(); ++column) print("{:>{}}", column, width);
  for (size_t row = 0; row < result.classes.size(); ++row) {
    print("\n{:>3}", row);
    for (size_t column = 0; column < result.classes.size(); ++column) print("{:>{}}", images[{row, column}], width);
    print("  {}", result.classes[row]);
  }
  print("\n");
}

void print_score(const api::EvalResult& result) {
  const tasks::Metrics& score = result.metrics;
  const std::string scored = fmt::format("on {} images (split: {})", score.count, result.caveats.split);
  const std::string f1 = decimal(score.named("macro_f1"));
  std::string auc = decimal(score.named("roc_auc"));
  if (const auto& interval = score.auc_interval)
    auc += fmt::format(" ({:.3f} to {:.3f})", (*interval)[0], (*interval)[1]);
  if (score.micro_f1) {
    print("mean average precision {} {}\n", decimal(score.mean_average_precision), scored);
    print("micro F1 {}, macro F1 {}, exact matches {}, ROC AUC {}\n", decimal(score.micro_f1), f1,
          percent(score.accuracy), auc);
  } else {
    print("accuracy {} {}\n", percent(score.accuracy), scored);
    print("95% interval {} to {}; always answering the largest class gives {}\n", percent(score.interval[0]),
          percent(score.interval[1]), percent(score.majority_share));
    print("balanced accuracy {}, macro F1 {}, ROC AUC {}\n", percent(score.named("balanced_accuracy")), f1, auc);
  }
  if (score.calibration_error) print("calibration error {}\n", decimal(score.calibration_error));
  if (result.classes.size() <= kMostClassRows) print_classes(result);
  if (result.classes.size() <= kMostConfusionColumns && !score.confusion.empty()) print_confusion(result);
}

void print_pairs(const eval::PairScores& pairs, const api::EvalResult& result) {
  print("accuracy {} on {} pairs (split: {}), and {} of their labels found, with the head sliding\n",
        percent(pairs.accuracy), pairs.count, result.caveats.split, percent(pairs.labels_found));
  print("{} and {} with the head on each half alone\n", percent(pairs.halves.accuracy),
        percent(pairs.halves.labels_found));
  print("{} and {} with the whole map at once; {} on single images\n", percent(pairs.whole_map.accuracy),
        percent(pairs.whole_map.labels_found), percent(result.metrics.accuracy));
}

void print_group_scores(const eval::GroupScores& groups) {
  const tasks::Metrics& score = groups.metrics;
  print("\neach of {} groups as a whole: {} {} ({} to {}), ROC AUC {}\n", score.count,
        score.micro_f1 ? "exact matches" : "accuracy", percent(score.accuracy), percent(score.interval[0]),
        percent(score.interval[1]), decimal(score.named("roc_auc")));
  if (groups.mixed > 0) print("left out {} groups whose images have different labels\n", groups.mixed);
}

void print_mass(const std::vector<eval::CarryingParents>& layers) {
  print("\nparents that carry mass\n");
  for (const auto& [layer, parents, mean_carrying, ever_carrying] : layers)
    print("{:<8} {:.1f} of {} on average, {} somewhere\n", layer, mean_carrying, parents, ever_carrying);
}

void print_robustness(const std::vector<eval::WarpScore>& scores) {
  print("\naccuracy of single images at each strength");
  for (std::string previous; const auto& [warp, strength, accuracy] : scores) {
    if (std::exchange(previous, warp) != warp) print("\n{:<7}", warp);
    print("{:>6g}: {:>7}", strength, percent(accuracy));
  }
  print("\n");
}

void print_probes(const eval::ProbeScores& probes) {
  print("\nprobes of the {} features, {}\nlinear {}, {} nearest neighbours {}\n",
        probes.features == "global" ? "global" : "capsule",
        probes.fitted_on ? fmt::format("fitted on {} training images", *probes.fitted_on) : "cross-validated",
        percent(probes.linear_accuracy), probes.neighbors, percent(probes.knn_accuracy));
}

void print_caveats(const eval::Caveats& caveats) {
  if (caveats.folds > 0)
    print("cross-validated: each training image is scored by a head that was fitted on the other {} folds\n",
          caveats.folds - 1);
  if (caveats.seen > 0) print("left out {} images that the model has learnt from\n", caveats.seen);
  if (caveats.skipped > 0) print("skipped {} unreadable images\n", caveats.skipped);
  if (caveats.chose_epoch > 0)
    print("{} of the images scored chose the best epoch or a threshold, so the score is likely too high\n",
          caveats.chose_epoch);
}

void print_evaluation(const api::EvalResult& result) {
  if (result.figures) return print_figures(*result.figures, result.caveats);
  print_caveats(result.caveats);
  result.pairs ? print_pairs(*result.pairs, result) : print_score(result);
  if (result.groups) print_group_scores(*result.groups);
  if (!result.mass.empty()) print_mass(result.mass);
  if (result.probes) print_probes(*result.probes);
  if (!result.robustness.empty()) print_robustness(result.robustness);
}

}  // namespace

void print_figures(const tasks::Figures& figures, const eval::Caveats& caveats) {
  print_caveats(caveats);
  print("{} on {} images (split: {}), with 95% intervals\n", figures.task, figures.count, caveats.split);
  std::set<std::string> outputs;
  for (const tasks::Figures::Figure& figure : figures.all) outputs.insert(figure.of);
  for (const tasks::Figures::Figure& figure : figures.all) {
    // A single column's figures are those of all.
    if (!figure.value || (!figure.of.empty() && (outputs.size() == 2 || outputs.size() > kMostClassRows))) continue;
    print("{:<15} {:>8}  {:<20} {}\n", figure.title(), figure.value_text(), figure.interval_text(), figure.of);
  }
}

void add_eval(CLI::App& app) {
  const auto request = std::make_shared<api::EvalRequest>();
  CLI::App* command = add_command(
      app, "eval", "Score a model on labelled data", [request] { return api::evaluate(*request); }, print_evaluation);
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
