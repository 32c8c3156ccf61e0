// What each command does. Progress and warnings go to stderr.
// This header stays free of LibTorch's, so that front ends compile quickly.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "api/results.h"
#include "base/clock.h"
#include "base/errors.h"
#include "config/resolve.h"

namespace flashcaps::api {

struct Compute {
  std::string device = "auto";
  int64_t threads = 0;  // 0 takes all cores.
  int64_t batch_size = 128;
};

// How to read data for a command other than `train`.
struct DataOptions {
  Json settings = Json::object();  // The keys and axes of arrays and tables.
  bool strict = false;             // An unreadable image among many is an error, not a warning.
  std::optional<int64_t>
      first_input;  // If the inputs are a piece of a longer list, the number that their names start at.
};

struct TrainRequest {
  std::optional<Path> config;
  Json settings = Json::object();  // As the user typed them, over the config file's.
  std::optional<Path> out;
  std::optional<Path> resume;
  std::optional<Path> result;                // Score the best model on the test images, and record the outcome here.
  Json result_fields = Json::object();       // Over those of the record.
  bool result_may_be_of_validation = false;  // If there are no test images.
  Stopwatch since_start;                     // A time budget counts from here.
  std::optional<std::string> process_group;  // Of torch.distributed.
  std::optional<int64_t> folds;              // For train_folds().
  bool quiet = false;                        // Prints only warnings.
  store::EpochVisitor on_epoch;              // May be empty.
  // Called once the data is ready; until then a stop has nothing to save.
  std::function<void()> on_start = [] {};
  std::function<bool()> should_stop = [] { return false; };
};
// A run was interrupted and saved. The message says how to go on.
struct Stopped : Error {
  using Error::Error;
};
// All ranks but the first give nothing.
std::optional<TrainResult> train(const TrainRequest& request);
// Whether the request has folds, or resumes some.
bool wants_folds(const TrainRequest& request);
FoldsResult train_folds(const TrainRequest& request);

// The kinds of network, with their options.
const std::vector<config::ModelSchema>& model_schemas();

struct ReproduceRequest {
  std::vector<std::string> recipes;  // Shipped names, which may have wildcards, and files. None lists the shipped ones.
  int64_t seeds = 1;
  std::optional<std::string> data;  // A copy of the recipes' data.
  Path results = "results";
  Path runs = "runs";
  Compute compute;
  // As in TrainRequest.
  std::function<void()> on_start = [] {};
  std::function<bool()> should_stop = [] { return false; };
};
std::vector<RecipeSummary> reproduce(const ReproduceRequest& request);

struct EvalRequest {
  Path model;
  std::string data;
  std::optional<std::string> split;
  int64_t limit = 0;  // 0 scores all images.
  bool pairs = false;
  bool robustness = false;
  bool probes = false;                      // Always, for a model trained without labels.
  std::optional<std::string> features;      // Of the probes; as in EmbedRequest.
  std::optional<Path> predictions, curves;  // CSV files to write.
  bool gives_predictions = false;           // The same, in the result.
  bool gives_curves = false;
  DataOptions reading;
  Compute compute;
};
EvalResult evaluate(const EvalRequest& request);

struct ThresholdRequest {
  Path model;
  std::string data;
  std::optional<double> sensitivity, specificity;  // One of them.
  std::optional<std::string> label;                // By default the second of two classes, or each of several labels.
  std::optional<Path> out;                         // By default, the model's own file.
  DataOptions reading;
  Compute compute;
};
ThresholdResult choose_thresholds(const ThresholdRequest& request);

struct PredictRequest {
  Path model;
  std::vector<Path> paths;  // Image files, folders of them, and files of arrays.
  int64_t topk = 5;
  std::optional<ImageSize> image_size;  // Larger than the model's, to find several objects.
  std::optional<Path> masks;            // A folder for the masks that it predicts.
  DataOptions reading;
  Compute compute;
};
// Predictions are handed over as they are made, so that memory does not grow with the images.
using PredictionVisitor = std::function<void(const ImagePrediction& prediction)>;
void predict(const PredictRequest& request, const PredictionVisitor& visit);

struct SortRequest {
  Path folder;
  std::optional<double> precision;  // Among the images that are sorted into classes.
};
// Copies each image file into a folder of its class.
SortResult sort_images(const PredictRequest& images, const SortRequest& request);

struct ReviewRequest {
  Path model;
  std::optional<std::string> data;  // By default, the run's own.
  std::vector<Path> unlabeled;      // Image files, and folders of them.
  Path out = "review.html";
  int64_t count = 100;  // The most images of each kind.
  DataOptions reading;
  Compute compute;
};
ReviewResult review(const ReviewRequest& request);

struct ExplainRequest {
  Path model;
  std::vector<Path> paths;  // As those of `predict`.
  Path out;
  std::optional<std::string> label;  // By default, each image's best class.
  DataOptions reading;
  Compute compute{.batch_size = 16};
};
std::vector<Explanation> explain(const ExplainRequest& request);

// Some images of a data set, which need not have labels.
struct Collection {
  std::string data;
  std::optional<std::string> split;  // By default, all.
  int64_t limit = 0;                 // 0 takes all images.
};

struct EmbedRequest {
  Path model;
  Collection images;
  Path out;
  std::optional<std::string> features;  // "capsules" or "global"; by default the second only without labels.
  DataOptions reading;
  Compute compute;
};
EmbedResult embed(const EmbedRequest& request);

struct NeighborsRequest {
  Path model;
  std::vector<Path> queries;  // As the paths of `predict`.
  Collection images;          // Its data may also be a file that `embed` wrote.
  int64_t topk = 9;
  std::optional<Path> grid;
  std::optional<std::string> features;
  DataOptions reading;
  Compute compute;
};
std::vector<Neighbors> neighbors(const NeighborsRequest& request);

struct ReportRequest {
  std::vector<Path> runs;  // One gets its own page again; several get a page that compares them.
  std::optional<Path> out;
  std::optional<std::string> data;    // In place of the runs' own.
  std::optional<std::string> metric;  // By default the accuracy, or for several labels the mean average precision.
  std::optional<std::string> split;   // Scores the runs anew on it, and tests their differences.
  std::optional<Path> charts;         // A folder for the page's charts, as SVG.
  Compute compute;
};
ReportResult write_report(const ReportRequest& request);

struct InspectRequest {
  std::string path;  // A data set, a model file or a run folder.
  DataOptions reading;
  std::optional<Path> table;  // A new file, for the data's reading as a table that can be given as the data.
  int64_t threads = 0;
};
InspectResult inspect(const InspectRequest& request);

struct BenchRequest {
  std::optional<std::string> workload;  // By default, all.
  bool check = false;                   // Compare with the float64 definition instead of timing.
  config::Precision precision = config::Precision::kAuto;
  std::optional<int64_t> batch_size;
  Compute compute;
};
std::vector<Measurement> bench(const BenchRequest& request);

}  // namespace flashcaps::api
