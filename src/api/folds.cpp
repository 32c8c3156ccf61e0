// Cross-validation: a folder with a run for each fold, and their summary.
#include "api/run_report.h"
#include "api/train.h"
#include "base/host.h"
#include "base/statistics.h"
#include "base/text.h"
#include "data/known.h"
#include "devices/compute.h"
#include "eval/predictions.h"
#include "io/cache.h"
#include "report/findings.h"
#include "report/measured.h"
#include "report/page.h"
#include "store/run_folder.h"

namespace flashcaps::api {
namespace {

namespace fs = std::filesystem;

using store::FoldPlan;
using store::kFoldsFile;

constexpr std::array kLengths{"epochs", "steps", "time"};

// Checks what can be checked without the data.
FoldPlan asked_plan(const TrainRequest& request) {
  FoldPlan plan{request.folds.value_or(0), store::settings_in(config_of(request))};
  if (plan.count < 2 || plan.count > FoldPlan::kMostFolds)
    throw UsageError("--folds must be from 2 to {}", FoldPlan::kMostFolds);
  if (std::ranges::any_of(kLengths, [&](const char* length) { return request.settings.contains(length); })) {
    for (const char* length : kLengths) plan.settings.erase(length);
  }
  plan.settings.update(request.settings);
  const config::Options options = config::Asked(plan.settings).of_run();
  if (!options.data) throw UsageError("train needs --data DATA, or --resume RUN");
  if (options.fold || options.test_fraction > 0)
    throw UsageError("--folds holds out each fold in turn, so give no fold or test_fraction");
  if (options.time)
    plan.settings["time"] =
        fmt::format("{:.6f}s", std::max(options.time->seconds / static_cast<double>(plan.count), 1e-6));
  return plan;
}

Json digest_of(const std::optional<store::Weights>& weights) {
  return weights ? Json(fmt::format("{:016x}", weights->digest())) : Json();
}

// Names the weights that the data chose, and gives paths in full, so that the plan means the same anywhere and later.
void fix_plan(FoldPlan& plan, const train::Start& start) {
  for (const char* key : {"data", "unlabeled"}) {
    if (plan.settings.value(key, Json()).is_string()) plan.settings[key] = data::absolute_data(plan.settings[key]);
  }
  if (plan.settings.contains("width"))
    plan.settings["width"] = train::resolve(config::Asked(plan.settings), start).width;
  plan.settings["weights"] = start.weights ? start.weights->name : config::kNoWeights;
  plan.weights_digest = digest_of(start.weights);
}

// The folds after the first take all that it has settled, such as its weights and what its time allowed.
Json settings_of_new_fold(const TrainRequest& whole, const FoldPlan& plan, const Path& folder, int64_t number) {
  Json settings = plan.settings;
  if (const Path first = store::folder_of_fold(folder, 1) / store::kConfigFile; !folder.empty() && fs::exists(first)) {
    settings = store::settings_in(store::read_config(first));
    const bool has_its_steps = !plan.settings.value("time", Json()).is_null() && settings["time"].is_null();
    for (const char* length : kLengths) {
      if (!has_its_steps) settings[length] = plan.settings.value(length, Json());
    }
  }
  settings.update({{"fold", fmt::format("{}/{}", number, plan.count)}, {"fold_tests", true}});
  if (whole.resume) settings.update(whole.settings);
  return settings;
}

// By the rows of the training split. Throws if that has changed since a fold started.
std::vector<int64_t> started_folds_of(const FoldPlan& plan, const Path& folder, const data::Dataset& dataset) {
  const data::Split* split = dataset.training_split();
  if (split == nullptr) return {};
  std::vector<int64_t> folds(split->size());
  for (int64_t number = 1; number <= plan.count; ++number) {
    const std::optional<Path> checkpoint = store::checkpoint_of(store::folder_of_fold(folder, number));
    if (!checkpoint) continue;
    const auto partition = store::Classifier::load(*checkpoint, at::kCPU).provenance.stored_partition(*split);
    if (!partition) throw Error("the data has changed since fold {} began; put it back, or start new folds", number);
    for (const int64_t row : partition->test.rows) folds[row] = number;
  }
  return folds;
}

// Plans every fold, so that hours are not spent on the first ones before a later one is refused.
void require_feasible(const FoldPlan& plan, const train::Start& start, config::Options options, at::Device device) {
  const Silence each_fold_warns_for_itself(true);
  std::set<bool> validates;
  for (int64_t number = 1; number <= plan.count; ++number) {
    check_interrupt();
    options.fold = {number, plan.count};
    try {
      const train::Plan fold = train::make_plan(start, options);
      if (fold.classifier.task->kind.is_judged_by_probes) throw Error("--folds needs data with labels");
      if (fold.partition.test.size() == 0) throw Error("the other folds have taken all the images");
      train::require_memory(fold, device);
      validates.insert(fold.partition.val.size() > 0);
    } catch (const UsageError&) {
      throw;
    } catch (const Error& error) {
      throw Error("fold {} of {} cannot run: {}", number, plan.count, error.what());
    }
  }
  if (validates.size() > 1)
    throw Error(
        "some folds would have no validation images, so their predictions could not be pooled; raise --val-fraction");
}

// The data, the weights and the partition of all folds that have no checkpoint yet. `folder` is empty if it is still to
// be made.
train::Start shared_start(const TrainRequest& whole, const FoldPlan& plan, const Path& folder) {
  const config::Asked asked(settings_of_new_fold(whole, plan, folder, 1));
  const at::Device device = devices::start_compute(asked.of_run().device, asked.of_run().threads.value_or(0));
  train::Start start = train::open_start(asked);
  if (!plan.weights_digest.is_null() && plan.weights_digest != digest_of(start.weights))
    throw Error("the weights have changed since the folds began; give the first ones as --weights, or start new folds");
  if (!folder.empty()) start.started_folds = started_folds_of(plan, folder, *start.dataset);
  require_feasible(plan, start, train::resolve(asked, start), device);
  return start;
}

TrainResult train_fold(const TrainRequest& whole, const FoldPlan& plan, const train::Start* shared, const Path& folder,
                       int64_t number) {
  TrainRequest request{
      .quiet = whole.quiet, .on_epoch = whole.on_epoch, .on_start = whole.on_start, .should_stop = whole.should_stop};
  const Path own = store::folder_of_fold(folder, number);
  if (fs::exists(own / store::kConfigFile)) {
    request.resume = own;
    if (whole.resume) request.settings = whole.settings;
  } else {
    request.out = own;
    request.settings = settings_of_new_fold(whole, plan, folder, number);
  }
  note(fmt::format("fold {} of {}", number, plan.count));
  return train(request, shared).value();
}

// These two fill in the pooled scores and each fold's values, write the tables, and return the page's findings.
Json pool_predictions(FoldsResult& result, const io::Output& table) {
  eval::Predictions pooled;
  for (const TrainResult& fold : result.folds) pooled.add(*fold.reported);
  result.classes = pooled.classes;
  result.pooled = tasks::measure(pooled.outcomes);
  for (const auto& [name, value] : result.pooled.summary()) result.metrics.emplace_back(name, Spread());
  for (const TrainResult& fold : result.folds) {
    const tasks::Metrics metrics = tasks::measure(fold.reported->outcomes, false);
    for (auto& [name, spread] : result.metrics) spread.values.push_back(metrics.named(name));
  }
  eval::write_predictions(table, pooled);
  eval::write_suspects(result.suspects = result.run / "suspects.csv", pooled);
  Json findings = report::describe_predictions(pooled, result.pooled);
  findings["count"] = result.pooled.count;
  return findings;
}

Json pool_measurements(FoldsResult& result, const io::Output& table) {
  eval::Measurement pooled;
  for (const TrainResult& fold : result.folds) pooled.add(*fold.measurement);
  const tasks::Figures& figures = result.figures.emplace(pooled.figures());
  for (const tasks::Figures::Figure& figure : figures.all) {
    if (!figure.of.empty()) continue;
    Spread& spread = result.metrics.emplace_back(figure.name, Spread()).second;
    for (const TrainResult& fold : result.folds) spread.values.push_back(fold.figures.value().named(figure.name));
  }
  pooled.write(table);
  return report::describe_measurement(pooled, figures);
}

void summarise_folds(FoldsResult& result) {
  const io::Output predictions = eval::predictions_output(result.predictions = result.run / store::kPredictionsFile);
  Json findings = (result.folds.front().measurement ? pool_measurements : pool_predictions)(result, predictions);
  std::vector<report::Record> records;
  records.reserve(result.folds.size());
  for (const TrainResult& fold : result.folds) records.push_back(report::Record::read(fold.run));
  Json table = Json::array();
  for (auto& [name, spread] : result.metrics) {
    std::vector<double> known;
    for (const std::optional<double> value : spread.values) {
      if (value) known.push_back(*value);
    }
    spread = {mean_of(known), deviation_of(known), spread.values};
    table.push_back(
        {{"name", name}, {"mean", spread.mean}, {"std", spread.std}, {"pooled", result.pooled_value(name)}});
  }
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
  const io::CacheUse cache;
  FoldPlan plan = request.resume ? FoldPlan::read(*request.resume) : asked_plan(request);
  std::optional<store::RunFolder> locked;
  std::optional<train::Start> shared;
  if (request.resume) {
    locked.emplace(store::RunFolder::open(*request.resume, kFoldsFile));
    config::require_resumable(request.settings);
    for (int64_t number = 1; number <= plan.count && !shared; ++number) {
      if (!store::checkpoint_of(store::folder_of_fold(locked->path(), number)))
        shared = shared_start(request, plan, locked->path());
    }
  } else {
    shared = shared_start(request, plan, {});
    locked.emplace(store::RunFolder::create(request.out, config::Asked(plan.settings).of_run().model));
    fix_plan(plan, *shared);
    plan.write(locked->path());
  }
  const store::RunFolder& folder = *locked;
  FoldsResult result{folder.path()};
  try {
    for (int64_t number = 1; number <= plan.count; ++number)
      result.folds.push_back(train_fold(request, plan, shared ? &*shared : nullptr, folder.path(), number));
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
