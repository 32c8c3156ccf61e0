#include "store/run_folder.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/file.h>
#include <unistd.h>

#include "io/csv.h"
#include "models/presets.h"

namespace flashcaps::store {

namespace fs = std::filesystem;

Json read_config(const io::Path& path) {
  Json config = io::read_json_object(path);
  if (config.contains("format_version")) io::require_format_version(path, config["format_version"], kRunFormat);
  config.erase("format_version");
  return config;
}

Json settings_in(Json config) {
  for (const char* note : {"published", "published_pairs", "short_run"}) config.erase(note);
  return config;
}

Notes notes_in(const Json& config) {
  const auto accuracy = [&](const char* name) -> std::optional<double> {
    const Json value = config.value(name, Json());
    if (value.is_null()) return std::nullopt;
    if (!value.is_number() || value < 0 || value > 1)
      throw UsageError("{} must be a number from 0 to 1, got {}", name, value.dump());
    return value.get<double>();
  };
  return {accuracy("published"), accuracy("published_pairs"), config.value("short_run", Json()) == true};
}

FoldPlan FoldPlan::read(const io::Path& folder) {
  Json stored = io::read_json_object(folder / kFoldsFile);
  io::require_format_version(folder / kFoldsFile, stored["format_version"], kFoldsFormat);
  if (!stored["folds"].is_number_integer() || stored["folds"] < 2 || stored["folds"] > kMostFolds ||
      !stored["settings"].is_object())
    throw Error("{} is damaged", (folder / kFoldsFile).string());
  return {stored["folds"], settings_in(stored["settings"]), stored["weights_digest"]};
}

void FoldPlan::write(const io::Path& folder) const {
  io::write_json(
      folder / kFoldsFile,
      {{"format_version", kFoldsFormat}, {"folds", count}, {"settings", settings}, {"weights_digest", weights_digest}});
}

std::optional<io::Path> checkpoint_of(const io::Path& folder) {
  if (!fs::exists(folder / kStateFile)) return std::nullopt;
  return folder / (fs::exists(folder / kLastModelFile) ? kLastModelFile : kBestModelFile);
}

bool belongs_to_run(const io::Path& path, const io::Path& folder) {
  const auto real = [](const io::Path& of) { return fs::weakly_canonical(fs::absolute(of)); };
  const io::Path within = real(path).lexically_relative(real(folder));
  if (within == "." || within.filename() == "..") return true;
  return std::ranges::count(std::array{kConfigFile, kMetricsFile, kBestModelFile, kLastModelFile, kStateFile,
                                       kSplitFile, kReportFile, kScoreFile},
                            *within.begin()) > 0;
}

RunFolder::RunFolder(io::Path path) : path_(std::move(path)), lock_(::open(path_.c_str(), O_DIRECTORY | O_CLOEXEC)) {
  if (lock_ < 0) throw system_failure("open the run", path_, errno);
  // Some network file systems have no locks; only a lock that is taken stops the run.
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(lock_);
    throw Error("another process is training in {}", path_.string());
  }
}

RunFolder::~RunFolder() {
  if (lock_ >= 0) close(lock_);
}

RunFolder RunFolder::create(const std::optional<io::Path>& path, const std::string& model) {
  if (!path) {
    for (int number = 1;; ++number) {
      const io::Path numbered = fmt::format("runs/{}-{}", model, number);
      if (!fs::exists(numbered) && io::make_folder(numbered)) return RunFolder(numbered);
    }
  }
  io::make_folder(*path);
  RunFolder folder(*path);
  for (const auto& entry : fs::directory_iterator(*path)) {
    if (io::is_partial_file(entry.path())) continue;
    throw Error("{0} is not empty, and a run is never overwritten; choose another --out, or --resume {0}",
                path->string());
  }
  return folder;
}

RunFolder RunFolder::open(const io::Path& path, const char* marker) {
  RunFolder folder(path);
  if (!fs::exists(path / marker)) throw Error("{} holds no run to resume: it has no {}", path.string(), marker);
  return folder;
}

void RunFolder::remove_partial_files() const {
  for (const auto& entry : fs::directory_iterator(path_)) {
    if (io::is_partial_file(entry.path())) fs::remove(entry.path());
  }
}

void RunFolder::write_config(const config::Options& options, const Notes& notes) const {
  Json stored{{"format_version", kRunFormat}};
  stored.update(config::to_json(options, config::run_keys(models::preset_named(options.model).keys)));
  if (notes.published || notes.published_pairs || notes.short_run)
    stored.update(
        {{"published", notes.published}, {"published_pairs", notes.published_pairs}, {"short_run", notes.short_run}});
  io::write_json(path_ / kConfigFile, stored);
}

void RunFolder::write_split(const data::Dataset& dataset, const data::Partition& partition) const {
  const data::Split& source = *partition.train.split;
  const std::vector<data::Role> roles = data::roles_in(source, partition);
  std::string text = fmt::format("index,path,label,{}split\n", dataset.groups.empty() ? "" : "group,");
  for (int64_t row = 0; row < source.size(); ++row) {
    if (roles[row] == data::Role::kUnused) continue;
    const data::Sample& sample = source.samples[row];
    text +=
        fmt::format("{},{},{},", row, io::csv_text(dataset.name_of(sample)), io::csv_text(dataset.label_text(sample)));
    if (!dataset.groups.empty()) text += (sample.group < 0 ? "" : io::csv_text(dataset.groups[sample.group])) + ',';
    text += fmt::format("{}\n", data::split_name(roles[row]));
  }
  io::write_atomically(path_ / kSplitFile, {text});
}

void RunFolder::write_metrics(const std::vector<EpochMetrics>& rows) const {
  std::string text;
  for (const Json& row : Json(rows)) {
    std::vector<std::string> names;
    std::vector<std::string> cells;
    for (const auto& [name, value] : row.items()) {
      names.push_back(name);
      cells.push_back(value.is_number_float() ? fmt::format("{:.6g}", value.get<double>())
                      : value.is_null()       ? ""
                                              : value.dump());
    }
    if (text.empty()) text = fmt::format("{}\n", fmt::join(names, ","));
    text += fmt::format("{}\n", fmt::join(cells, ","));
  }
  io::write_atomically(path_ / kMetricsFile, {text});
}

}  // namespace flashcaps::store
