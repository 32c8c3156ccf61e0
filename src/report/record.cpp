#include "report/record.h"

#include <charconv>

#include "io/csv.h"
#include "io/safetensors.h"
#include "models/presets.h"
#include "store/run_folder.h"

namespace flashcaps::report {
namespace {

namespace fs = std::filesystem;

using store::kScoreFile;

void read_columns(const io::Path& path, Record& record) {
  const std::string text = io::read_text(path);
  io::CsvReader reader(text, ',');
  std::vector<std::string_view> cells;
  if (!reader.next(cells)) return;
  for (const std::string_view name : cells) record.columns.emplace_back(io::csv_value(name), std::vector<double>());
  if (std::ranges::none_of(record.columns, [](const auto& column) { return column.first == "step"; }))
    throw Error("{} has no column 'step'; its first line must name the columns, between commas", path.string());
  while (reader.next(cells)) {
    if (cells.size() > record.columns.size())
      throw Error("{}, line {}, has more cells than there are columns", path.string(), reader.line());
    cells.resize(record.columns.size());
    for (size_t at = 0; at < cells.size(); ++at) {
      auto& [name, values] = record.columns[at];
      const std::string cell = io::csv_value(cells[at]);
      double& value = values.emplace_back(NAN);
      const char* end = cell.data() + cell.size();
      const bool sound = std::from_chars(cell.data(), end, value).ptr == end && std::isfinite(value) &&
                         (name != "step" || (value >= 0 && value <= 1e12));
      if (!sound && (!cell.empty() || name == "step"))
        throw Error("{}, line {}: {:?} is no value for {}", path.string(), reader.line(), cell, name);
    }
  }
}

// For a run that has no score.json, as when it was stopped.
Score validation_score(const Record& record) {
  const std::vector<double> accuracies = record.column("val_accuracy");
  if (accuracies.empty()) return {};
  const std::vector<double> steps = record.column("step");
  const Json best =
      Json::parse(io::read_safetensors(record.folder / store::kBestModelFile).metadata["step"], nullptr, false);
  const auto row = std::ranges::find(steps, best.is_number() ? best.get<double>() : NAN);
  return row == steps.end() ? Score{} : Score{"val", {{"accuracy", accuracies[row - steps.begin()]}}};
}

Score read_score(const io::Path& path) {
  Json stored = io::read_json_object(path);
  io::require_format_version(path, stored["format_version"], store::kRunFormat);
  const Json accuracy = stored["accuracy"];
  if (!stored["split"].is_string() || !(accuracy.is_null() || accuracy.is_number()))
    throw Error("{} is damaged; delete it", path.string());
  Score score{stored["split"]};
  stored.erase("format_version");
  for (const auto& [name, value] : stored.items()) {
    if (value.is_number()) score.metrics[name] = value;
  }
  return score;
}

}  // namespace

Score Score::of(std::string split, const tasks::Metrics& metrics) {
  Score score{std::move(split)};
  for (const auto& [name, value] : metrics.summary()) {
    if (value) score.metrics[name] = *value;
  }
  return score;
}

Score Score::of(std::string split, const tasks::Figures& figures) {
  Score score{std::move(split)};
  for (const tasks::Figures::Figure& figure : figures.all) {
    if (figure.of.empty() && figure.value) score.metrics[figure.name] = *figure.value;
  }
  return score;
}

std::vector<io::Path> runs_in(const io::Path& folder) {
  std::vector<io::Path> runs;
  while (fs::exists(store::folder_of_fold(folder, std::ssize(runs) + 1) / store::kConfigFile))
    runs.push_back(store::folder_of_fold(folder, std::ssize(runs) + 1));
  return runs.empty() || !fs::exists(folder / store::kFoldsFile) ? std::vector{folder} : runs;
}

Record Record::read(const io::Path& folder) {
  if (!fs::exists(folder / store::kConfigFile))
    throw Error("{} is not a run folder: it has no {}", folder.string(), store::kConfigFile);
  const Json stored = store::read_config(folder / store::kConfigFile);
  const config::Options run = config::Asked(stored).of_run();
  if (!run.data) throw Error("{} names no data", (folder / store::kConfigFile).string());
  const models::Preset& preset = models::preset_named(run.model);
  Record record{folder, store::stored_options(stored, preset), config::run_keys(preset.keys)};
  if (fs::exists(folder / store::kMetricsFile)) read_columns(folder / store::kMetricsFile, record);
  record.has_ended = has_score(folder);
  record.score = record.has_ended ? read_score(folder / kScoreFile) : validation_score(record);
  return record;
}

std::vector<double> Record::column(const std::string& name) const {
  const auto found = std::ranges::find(columns, name, [](const auto& column) { return column.first; });
  return found == columns.end() ? std::vector<double>() : found->second;
}

int64_t Record::steps_taken() const {
  const std::vector<double> steps = column("step");
  return steps.empty() ? 0 : std::llround(steps.back());
}

bool has_score(const io::Path& folder) { return fs::exists(folder / kScoreFile); }

void write_score(const io::Path& folder, const Score& score) {
  Json stored{{"format_version", store::kRunFormat}, {"split", score.split}, {"accuracy", nullptr}};
  stored.update(score.metrics);
  io::write_json(folder / kScoreFile, stored);
}

}  // namespace flashcaps::report
