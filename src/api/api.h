// What each command does. Results are the JSON that `--json` prints; progress and warnings go to stderr.
// This header stays free of LibTorch's, so that front ends compile quickly.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "base/clock.h"
#include "base/json.h"

namespace flashcaps::api {

using Path = std::filesystem::path;

struct Compute {
  std::string device = "auto";
  int64_t threads = 0;  // 0 takes all cores.
  int64_t batch_size = 128;
};

struct TrainRequest {
  std::optional<Path> config;
  Json settings = Json::object();  // Over the config file's.
  std::optional<Path> out;
  std::optional<Path> resume;
  std::optional<Path> result;  // Score the best model on the test images, and record the outcome here.
  Stopwatch since_start;       // A time budget counts from here.
  std::function<bool()> should_stop = [] { return false; };
};
Json train(const TrainRequest& request);

// Every setting of `train` with its preset and meaning, for the help.
std::string describe_settings();

struct EvalRequest {
  Path model;
  Path data;
  std::optional<std::string> split;
  int64_t limit = 0;  // 0 scores all images.
  Compute compute;
};
Json eval(const EvalRequest& request);

struct PredictRequest {
  Path model;
  std::vector<Path> paths;  // Image files, and folders of them.
  int64_t topk = 5;
  bool strict = false;  // An unreadable image in a folder is an error, not a warning.
  Compute compute;
};
Json predict(const PredictRequest& request);

// A data set, a model file or a run folder.
Json inspect(const Path& path);

struct BenchRequest {
  std::optional<std::string> workload;  // By default, all.
  bool check = false;                   // Compare with the float64 definition instead of timing.
  std::string precision = "auto";
  std::optional<int64_t> batch_size;
  Compute compute;
};
Json bench(const BenchRequest& request);

}  // namespace flashcaps::api
