// What each command gives.
#pragma once

#include <variant>

#include "data/input_format.h"
#include "data/reading.h"
#include "eval/scores.h"
#include "report/comparison.h"
#include "store/run_records.h"
#include "tasks/curves.h"
#include "tasks/figures.h"
#include "tasks/metrics.h"
#include "tasks/prediction.h"

namespace flashcaps::eval {
struct Measurement;
struct Predictions;
}  // namespace flashcaps::eval

namespace flashcaps::api {

using Path = std::filesystem::path;

struct CrossValidatedScore {
  int64_t folds, count;
  double accuracy;
  std::array<double, 2> accuracy_interval;
  std::optional<double> mean_average_precision;
};

// Of a run that goes on from an earlier model with some of the same classes.
struct Changes {
  struct Class {
    std::string label;
    int64_t count;
    std::optional<double> recall_before;  // None for a new class.
    double recall_after;
    std::optional<double> f1_before;
    double f1_after;
  };

  int64_t new_images = 0;   // That only this run has learnt from.
  int64_t gone_images = 0;  // That the earlier model had learnt from, and the data lacks.
  std::vector<std::string> new_classes, gone_classes;
  int64_t count = 0;  // Images that each model scores without having learnt from them.
  std::optional<double> accuracy_before, accuracy_after;
  std::vector<Class> per_class;
};

struct TrainResult {
  Path run;
  std::string device;
  int64_t steps;
  std::optional<store::EpochMetrics> best;
  std::optional<store::TransferredLayers> weights;
  std::optional<Json> record;  // As the file that `result` names holds it.
  std::optional<double> recorded_accuracy;
  std::optional<CrossValidatedScore> cross_validation;
  Path report;
  std::shared_ptr<const eval::Predictions> reported;  // On the images of the report.
  std::optional<Changes> changes;
  // Of a measured task, on the images of the report.
  std::optional<tasks::Figures> figures;
  eval::Caveats caveats;
  std::shared_ptr<const eval::Measurement> measurement;
};

struct Spread {
  std::optional<double> mean, std;
  std::vector<std::optional<double>> values;  // None for a fold that lacks the classes for it.
};

struct FoldsResult {
  Path run;
  std::vector<TrainResult> folds;
  std::vector<std::pair<std::string, Spread>> metrics;
  std::vector<std::string> classes;
  tasks::Metrics pooled;
  Path predictions, suspects, report;
  std::optional<tasks::Figures> figures;  // In place of `pooled` and `suspects`, for a measured task.

  std::optional<double> pooled_value(const std::string& name) const {
    return figures ? figures->named(name) : pooled.named(name);
  }
};

// Over all the records of a recipe.
struct Figure {
  int64_t runs = 0;
  std::optional<double> mean, std, published;
};

struct RecipeSummary {
  std::string recipe;
  bool short_run;
  Figure singles;
  std::optional<Figure> pairs;
};

struct EvalResult {
  eval::Caveats caveats;
  std::vector<std::string> classes;
  tasks::Metrics metrics;  // Of a linear probe, if the model was trained without labels.
  std::vector<eval::CarryingParents> mass;
  std::optional<eval::PairScores> pairs;
  std::vector<eval::WarpScore> robustness;
  std::optional<eval::ProbeScores> probes;
  std::optional<Json> predictions;  // A list for each column.
  std::optional<std::vector<tasks::Curves>> curves;
  std::optional<eval::GroupScores> groups;
  std::optional<tasks::Figures> figures;  // In place of the metrics, for a measured task.
};

struct ChosenThreshold {
  std::string label;
  double threshold, sensitivity, specificity;  // The last two on the images that chose it.
};

struct ThresholdResult {
  Path model;
  int64_t count;
  std::vector<ChosenThreshold> thresholds;
};

struct ImagePrediction : tasks::Prediction {
  std::string path;
  std::optional<Path> mask_file;
};

struct SortResult {
  Path folder;
  int64_t count = 0;   // Of all the images.
  int64_t sorted = 0;  // Into classes.
  int64_t doubtful = 0;
  int64_t unknown = 0;
  int64_t already_there = 0;  // Of all those, from an earlier call.
  double least_confidence = 0;
  // The share of the held-out images that reach it, and their precision.
  std::optional<double> held_out_share, held_out_precision;
  std::vector<std::pair<std::string, int64_t>> folders;
};

struct ReviewResult {
  struct Image {
    std::string path, prediction;
    std::optional<std::string> label;
  };

  Path page;
  std::vector<Image> suspects, unlabeled;  // In the order of the page.
};

struct Explanation {
  std::string path, label;
  float score;
  std::array<double, 2> peak;           // From the left and from the top, as fractions of the model's input.
  std::vector<std::vector<float>> map;  // As eval::evidence_maps().
};

struct EmbedResult {
  Path out, description;
  std::string split, features;
  int64_t count, dims;
};

struct Neighbors {
  struct Image {
    int64_t index;
    std::string path;
    std::optional<std::string> label;
    double distance;
  };
  std::string query;
  std::vector<Image> neighbors;
};

struct ReportResult {
  Path report;
  std::string metric;
  std::vector<report::RunGroup> groups;
  std::vector<report::GroupDifference> differences;
  std::vector<Path> charts;
};

struct ModelSummary {
  std::string model;
  int64_t parameters;
  std::vector<std::string> classes;
  data::InputFormat preprocessing;
  std::string score_kind;
  int64_t steps;
  Json settings;    // As its file holds them.
  Json thresholds;  // By class; null if the best score decides.
};

struct DataSummary {
  struct Place {
    std::string path, split;
  };
  struct Unreadable {
    std::string path, reason;
  };
  data::Reading reading;
  std::vector<std::string> examples;
  std::vector<std::string> classes;
  bool several_labels = false;
  std::string task;
  std::vector<std::pair<std::string, std::vector<int64_t>>> class_counts;  // By split.
  std::vector<int64_t> sizes;                                              // Of those splits.
  std::vector<std::pair<std::array<int, 3>, int64_t>> shapes;              // [height,width,channels], commonest first.
  std::array<double, 2> value_range{INFINITY, -INFINITY};
  int64_t groups = 0;
  std::optional<std::string> groups_inferred_from;
  std::vector<std::string> groups_in_two_splits;
  std::vector<Unreadable> unreadable;
  std::vector<std::vector<Place>> duplicates;  // Each set of copies that reaches into two splits.
};

using InspectResult = std::variant<ModelSummary, DataSummary>;

// A workload's time or, for a check, its error against float64.
struct Measurement {
  std::string workload;
  int64_t batch;
  config::Precision precision;
  int64_t threads;
  std::string device, simd;
  std::optional<double> seconds, error, tolerance;
  std::vector<std::pair<std::string, double>> parts;  // Seconds, of a training step.
};

}  // namespace flashcaps::api
