#pragma once

#include <optional>

#include "config/resolve.h"
#include "data/splits.h"
#include "store/run_records.h"

namespace flashcaps::store {

inline constexpr int kRunFormat = 1;
inline constexpr int kFoldsFormat = 2;
inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kMetricsFile = "metrics.csv";
inline constexpr const char* kBestModelFile = "best.safetensors";
inline constexpr const char* kLastModelFile = "last.safetensors";
inline constexpr const char* kStateFile = "resume.safetensors";
inline constexpr const char* kSplitFile = "split.csv";
inline constexpr const char* kReportFile = "report.html";
inline constexpr const char* kScoreFile = "score.json";
inline constexpr const char* kFoldsFile = "folds.json";             // In the folder of a cross-validation.
inline constexpr const char* kPredictionsFile = "predictions.csv";  // There too.

inline io::Path folder_of_fold(const io::Path& folder, int64_t number) {
  return folder / ("fold-" + std::to_string(number));
}

// Whether a run in `folder` needs `path` for one of its files, or for the folder itself.
bool belongs_to_run(const io::Path& path, const io::Path& folder);

// The last model of a run, if it has saved one.
std::optional<io::Path> checkpoint_of(const io::Path& folder);

// A recipe or a run's config.json: settings, and any notes.
Json read_config(const io::Path& path);
Json settings_in(Json config);

// What a recipe says for its record. They change nothing in a run.
struct Notes {
  std::optional<double> published, published_pairs;  // A paper's accuracies. With the second, pairs are scored too.
  bool short_run = false;                            // It is too short to finish learning.
};
Notes notes_in(const Json& config);

// The settings of a stored run or model, with those that did not exist when it was stored.
Json with_released_values(const Json& stored, const config::ModelSchema& model);
config::Options stored_options(const Json& stored, const config::ModelSchema& model);

// What the folder of a cross-validation holds beside its runs.
struct FoldPlan {
  static constexpr int64_t kMostFolds = 1000;

  int64_t count;
  Json settings;
  Json weights_digest;  // Null if there are none to check.

  static FoldPlan read(const io::Path& folder);
  void write(const io::Path& folder) const;
};

// A run's folder, locked against other processes for as long as this object lives.
class RunFolder {
 public:
  // Claims `path`, which must be new or empty; without one, the first free runs/MODEL-N.
  static RunFolder create(const std::optional<io::Path>& path, const std::string& model);
  // `marker` is a file that it must have.
  static RunFolder open(const io::Path& path, const char* marker = kConfigFile);
  ~RunFolder();
  RunFolder(RunFolder&& other) noexcept : path_(std::move(other.path_)), lock_(std::exchange(other.lock_, -1)) {}

  const io::Path& path() const { return path_; }

  // Those that a killed process left.
  void remove_partial_files() const;
  void write_config(const config::Options& options, const Notes& notes) const;
  // Lists the images of the training split that the run uses, and for what.
  void write_split(const data::Dataset& dataset, const data::Partition& partition) const;
  void write_metrics(const std::vector<EpochMetrics>& rows) const;

 private:
  explicit RunFolder(io::Path path);

  io::Path path_;
  int lock_;
};

}  // namespace flashcaps::store
