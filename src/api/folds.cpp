// Cross-validation: a folder with a run for each fold, and their summary.
#include "api/api.h"
#include "api/run_report.h"
#include "base/host.h"
#include "base/statistics.h"
#include "base/text.h"
#include "data/known.h"
#include "eval/predictions.h"
#include "report/findings.h"
#include "report/page.h"
#include "store/run_folder.h"

namespace flashcaps::api {
namespace {

namespace fs = std::filesystem;

using store::kFoldsFile;

constexpr int64_t kMostFolds = 1000;

struct FoldPlan {
  int64_t count;
  Json settings;
};

// Checks what can be checked before a folder is made.
FoldPlan plan_folds(const TrainRequest& request) {
  FoldPlan plan{request.folds.value_or(0), request.config ? store::read_config(*request.config) : Json::object()};
  if (plan.count < 2 || plan.count > kMostFolds) throw UsageError("--folds must be from 2 to {}", kMostFolds);
  for (const char* length : {"epochs", "steps", "time"}) {
    if (!request.settings.contains(length)) continue;
    for (const char* other : {"epochs", "steps", "time"}) plan.settings.erase(other);
  }
  plan.settings.update(request.settings);
  const config::Options options = config::Asked(plan.settings).of_run();
  if (!options.data) throw UsageError("train needs --data DATA, or --resume RUN");
  if (options.fold || options.test_fraction > 0)
    throw UsageError("--folds holds out each fold in turn, so give no fold or test_fraction");
  if (options.time) plan.settings["time"] = fmt::format("{}s", options.time->seconds / static_cast<double>(plan.count));
  // So that it resumes from any folder.
  for (const char* key : {"data", "unlabeled", "weights"}) {
    const Json path = plan.settings.value(key, Json());
    if (path.is_string() && path != config::kAutoWeights && path != config::kNoWeights)
      plan.settings[key] = data::absolute_data(path);
  }
  return plan;
}

FoldPlan stored_plan(const Path& folder) {
  Json stored = io::read_json_object(folder / kFoldsFile);
  io::require_format_version(folder / kFoldsFile, stored["format_version"], store::kRunFormat);
  if (!stored["folds"].is_number_integer() || stored["folds"] < 2 || stored["folds"] > kMostFolds ||
      !stored["settings"].is_object())
    throw Error("{} is damaged", (folder / kFoldsFile).string());
  return {stored["folds"], stored["settings"]};
}

TrainResult train_fold(const TrainRequest& whole, const FoldPlan& plan, int64_t number, const Path& folder) {
  TrainRequest request{
      .quiet = whole.quiet, .on_epoch = whole.on_epoch, .on_start = whole.on_start, .should_stop = whole.should_stop};
  if (fs::exists(folder / store::kConfigFile)) {
    request.resume = folder;
  } else {
    request.out = folder;
    request.settings = plan.settings;
    request.settings.update({{"fold", fmt::format("{}/{}", number, plan.count)}, {"fold_tests", true}});
  }
  if (whole.resume) request.settings.update(whole.settings);
  note(fmt::format("fold {} of {}", number, plan.count));
  TrainResult result = train(request).value();
  if (result.reported->outcomes.size() == 0) throw Error("--folds needs data with labels");
  return result;
}

void summarise_folds(FoldsResult& result) {
  eval::Predictions pooled;
  std::vector<report::Record> records;
  for (const TrainResult& fold : result.folds) {
    if (pooled.outcomes.size() > 0 && fold.reported->outcomes.is_calibrated != pooled.outcomes.is_calibrated)
      throw Error("some folds have no validation images, so their predictions cannot be pooled; raise --val-fraction");
    pooled.add(*fold.reported);
    records.push_back(report::Record::read(fold.run));
  }
  result.classes = pooled.classes;
  result.pooled = tasks::measure(pooled.outcomes);
  for (const auto& [name, value] : result.pooled.summary()) result.metrics.emplace_back(name, Spread());
  for (const TrainResult& fold : result.folds) {
    const tasks::Metrics metrics = tasks::measure(fold.reported->outcomes, false);
    // A mean over the remaining classes would flatter a model that never finds the rare one.
    bool lacks_a_class = false;
    for (size_t label = 0; label < metrics.classes.size() && !metrics.micro_f1; ++label)
      lacks_a_class |= metrics.classes[label].count == 0 && result.pooled.classes[label].count > 0;
    if (lacks_a_class)
      warn(fmt::format("{} has no image of some class, so it has no means over classes; use the pooled ones",
                       fold.run.string()));
    for (auto& [name, spread] : result.metrics) {
      const bool is_over_classes = name == "balanced_accuracy" || name == "macro_f1" || name == "roc_auc";
      spread.values.push_back(lacks_a_class && is_over_classes ? std::nullopt : metrics.named(name));
    }
  }
  Json table = Json::array();
  for (auto& [name, spread] : result.metrics) {
    std::vector<double> known;
    for (const std::optional<double> value : spread.values) {
      if (value) known.push_back(*value);
    }
    spread = {mean_of(known), deviation_of(known), spread.values};
    table.push_back(
        {{"name", name}, {"mean", spread.mean}, {"std", spread.std}, {"pooled", result.pooled.named(name)}});
  }
  eval::write_predictions(eval::predictions_output(result.predictions = result.run / "predictions.csv"), pooled);
  eval::write_suspects(result.suspects = result.run / "suspects.csv", pooled);
  Json findings = report::describe_predictions(pooled, result.pooled);
  findings["spreads"] = table;
  page_output(result.report = result.run / store::kReportFile)
      .write({report::folds_page(result.run, records, findings).html});
}

}  // namespace

bool wants_folds(const TrainRequest& request) {
  return request.folds || (request.resume && fs::exists(*request.resume / kFoldsFile));
}

FoldsResult train_folds(const TrainRequest& request) {
  if (request.result || request.process_group) throw UsageError("--folds takes neither --result nor several ranks");
  if (request.resume && (request.folds || request.config || request.out))
    throw UsageError("--resume takes its folder and settings from the run");
  const Quiet quiet(request.quiet);
  const FoldPlan plan = request.resume ? stored_plan(*request.resume) : plan_folds(request);
  const store::RunFolder folder =
      request.resume ? store::RunFolder::open(*request.resume, kFoldsFile)
                     : store::RunFolder::create(request.out, config::Asked(plan.settings).of_run().model);
  if (!request.resume)
    io::write_json(folder.path() / kFoldsFile,
                   {{"format_version", store::kRunFormat}, {"folds", plan.count}, {"settings", plan.settings}});
  FoldsResult result{folder.path()};
  try {
    for (int64_t number = 1; number <= plan.count; ++number)
      result.folds.push_back(train_fold(request, plan, number, store::folder_of_fold(folder.path(), number)));
  } catch (const Stopped&) {
    throw Error("stopped in fold {} of {} and saved; continue with: flashcaps train --resume {}",
                result.folds.size() + 1, plan.count, shell_word(folder.path().string()));
  } catch (const std::exception&) {
    // A wrong call leaves nothing behind that would block the right one.
    if (!request.resume && !fs::exists(store::folder_of_fold(folder.path(), 1))) {
      fs::remove(folder.path() / kFoldsFile);
      if (!request.out) fs::remove(folder.path());
    }
    throw;
  }
  summarise_folds(result);
  return result;
}

}  // namespace flashcaps::api
