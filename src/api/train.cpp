#include "api/train.h"

#include "api/banner.h"
#include "api/changes.h"
#include "api/result_record.h"
#include "api/run_report.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/text.h"
#include "devices/compute.h"
#include "eval/calibrate.h"
#include "io/cache.h"
#include "ops/conv2d/conv2d.h"
#include "ops/support.h"
#include "train/budget.h"
#include "train/choices.h"
#include "train/loop.h"

namespace flashcaps::api {
namespace {

using store::RunFolder;
using train::Plan;

// The request's config file or, for a run that goes on, its own.
Json config_of_run(const TrainRequest& request, const std::optional<RunFolder>& resumed,
                   const train::ProcessGroup& ranks) {
  if (!request.resume) return config_of(request);
  if (request.config || request.out) throw UsageError("--resume takes its folder and settings from the run");
  config::require_resumable(request.settings);
  Json stored = ranks.from_leader(resumed ? store::read_config(resumed->path() / store::kConfigFile) : Json());
  stored.update(store::with_released_values(stored, models::preset_named(config::Asked(stored).of_run().model)));
  return stored;
}

void require_same_options(const config::Options& options, const train::ProcessGroup& ranks) {
  config::Keys keys = config::run_keys(models::preset_named(options.model).keys);
  std::erase_if(keys, [](config::Key key) { return config::option(key).is(config::kLocal); });
  const std::vector<Json> all = ranks.gather(config::to_json(options, keys));
  for (size_t rank = 1; rank < all.size(); ++rank) {
    for (const auto& [name, value] : all.front().items()) {
      if (all[rank].value(name, Json()) != value)
        throw UsageError("ranks 0 and {} differ in {}; give every rank the same command", rank, name);
    }
  }
}

// NCCL would fail later, and say only that its usage is invalid.
void require_own_devices(at::Device device, const train::ProcessGroup& ranks) {
  if (ranks.alone()) return;
  const std::vector<Json> all = ranks.gather(device.is_cpu() ? Json() : Json(devices::identity_of(device)));
  for (auto own = all.begin(); own != all.end(); ++own) {
    const auto first = std::find(all.begin(), own, *own);
    if (own->is_null() || first == own) continue;
    throw UsageError(
        "ranks {} and {} would share one GPU; start no more ranks on a machine than it has GPUs, or pass --device cpu",
        first - all.begin(), own - all.begin());
  }
}

// The last model of a run that has saved one. The leader sends it, since the other ranks may not see its files.
std::optional<store::Classifier> read_checkpoint(const std::optional<RunFolder>& folder,
                                                 const train::ProcessGroup& ranks) {
  Json file;
  if (const std::optional<Path> path = folder ? store::checkpoint_of(folder->path()) : std::nullopt) {
    const io::Bytes contents = io::map_file(*path);
    file = {path->string(), Json::binary({contents.view.begin(), contents.view.end()})};
  }
  file = ranks.from_leader(file);
  if (file.is_null()) return std::nullopt;
  const std::vector<uint8_t>& bytes = file[1].get_binary();
  return store::Classifier::parse({bytes_of(bytes.data(), bytes.size())}, file[0], at::kCPU);
}

// The run as it was asked for, and then as its latency and its time allow.
train::Choice choose(const TrainRequest& request, const config::Asked& asked, const train::Start& start,
                     const train::Chooser& chooser) {
  const config::Options resolved = train::resolve(asked, start);
  require_same_options(resolved, chooser.ranks);
  train::Choice choice{asked, start, train::on_this_machine(resolved, chooser.device, chooser.ranks)};
  if (request.resume) return choice;
  train::warn_of_idle_options(resolved, start);
  const ops::FastConvolutions convolutions(resolved.fast_conv);
  if (resolved.latency) choice = chooser.within_latency(choice);
  if (resolved.time && resolved.cross_fit) return chooser.within_time(choice);
  if (!asked.names(config::Key::views) && !asked.names(config::Key::unfreeze))
    choice.options =
        train::spend_time(choice.start, choice.options, chooser.device, chooser.ranks, request.since_start);
  return choice;
}

// The images that are scored once the run has its best model. They are chosen first, since that may fail.
struct FinalImages {
  eval::Selection recorded, reported, cross_validated;

  const data::Subset& validation(const Plan& plan) const {
    return cross_validated.size() > 0 ? cross_validated.subsets.front() : plan.partition.val;
  }
  // How many pass through the backbone. Probes are fitted on the training images.
  int64_t count(const Plan& plan, const config::Options& options) const {
    const auto [learnt, held_out] =
        eval::images_to_calibrate(plan.classifier, plan.training.labelled, plan.partition.val);
    return recorded.size() + reported.size() +
           (recorded.size() > 0 && plan.classifier.task->kind.is_judged_by_probes ? plan.partition.train.size() : 0) +
           (train::keeps_features(plan, options, options.head_steps) ? 0 : learnt.size() + held_out.size());
  }
};

// What the stages before the loop have made.
struct Run {
  const TrainRequest& request;
  const train::Start& start;
  const data::Dataset& dataset;
  const Plan& plan;
  const FinalImages& images;
  const store::Notes& notes;
  at::Device device;
};

// Nothing unless the run has started from a model that is still there.
std::optional<Changes> changes_of(const Run& run, const config::Options& options, const store::Classifier& best,
                                  const eval::Predictions& now, eval::EvalOptions scoring) {
  std::shared_ptr<const store::Classifier> earlier = run.start.weights ? run.start.weights->model : nullptr;
  const bool may_be_model =
      run.start.weights ? earlier != nullptr : std::filesystem::exists(options.weights.value_or(""));
  if (!may_be_model || now.outcomes.size() == 0) return std::nullopt;
  if (!earlier || !run.device.is_cpu()) {
    try {
      earlier = std::make_shared<const store::Classifier>(store::Classifier::load(options.weights.value(), run.device));
    } catch (const Error&) {
      return std::nullopt;
    }
  }
  // Large images have been shrunk for this run's input, which would wrong a model that takes another.
  if (run.dataset.has_fitted_images() && Json(earlier->preprocessing) != Json(best.preprocessing)) return std::nullopt;
  if (earlier->settings() != best.settings() ||
      earlier->model->digest_of_features() != best.model->digest_of_features())
    scoring.features = nullptr;
  return changes_since(*earlier, run.dataset, run.plan.partition.train, run.images.reported, now, scoring);
}

// Calibrates the best model, scores it, and writes the record and the report. `seconds` is how long the run has taken.
TrainResult finish(const Run& run, const config::Options& options, const Path& folder, const train::Outcome& outcome,
                   const std::optional<io::Output>& record, double seconds) {
  const InterruptScope after_training(run.request.should_stop);
  const Stopwatch finishing;
  const Plan& plan = run.plan;
  TrainResult result{folder, run.device.str(), outcome.step, outcome.best, plan.classifier.transferred};
  store::Classifier best = store::Classifier::load(folder, run.device);
  const eval::EvalOptions scoring{
      plan.rank_batch_size(),
      run.device,
      {},
      check_interrupt,
      train::keeps_features(plan, options, best.step - 1) ? plan.kept_features.lookup() : nullptr};
  if (!best.calibration) {
    best.calibration = eval::calibrate(best, plan.training.labelled, run.images.validation(plan),
                                       outcome.selection_bias, scoring.on(run.images.cross_validated));
    if (best.calibration) best.save(folder / store::kBestModelFile);
  }
  if (record) {
    result.record = result_record(run.request, run.notes, config::with_steps(options, outcome.step), plan, best,
                                  run.dataset, run.images.recorded, [&] { return seconds + finishing.seconds(); });
    result.recorded_accuracy = result.record->at("accuracy");
    record->write_json(*result.record);
  }
  const io::Output page = page_output(result.report = folder / store::kReportFile);
  report::Record ended = report::Record::read(folder);
  ended.has_ended = true;
  const RunReport written = write_run_report(ended, best, run.dataset, run.images.reported, scoring, page);
  result.reported = written.predictions;
  result.measurement = written.measurement;
  result.caveats = run.images.reported;
  if (result.measurement) {
    result.figures = result.measurement->figures();
  } else if (run.images.reported.folds > 0) {
    const tasks::Metrics metrics = tasks::measure(result.reported->outcomes);
    result.cross_validation = {run.images.reported.folds, metrics.count, metrics.accuracy, metrics.interval,
                               metrics.mean_average_precision};
  }
  if (!options.fold) result.changes = changes_of(run, options, best, *result.reported, scoring);
  check_interrupt();
  return result;
}

Stopped stopped(const std::string& when, const RunFolder& folder, const TrainRequest& request) {
  return Stopped("stopped {}; continue with: flashcaps train --resume {}{}", when, shell_word(folder.path().string()),
                 request.result ? " --result " + shell_word(request.result->string()) : "");
}

}  // namespace

Json config_of(const TrainRequest& request) {
  return request.config ? store::read_config(*request.config) : Json::object();
}

std::optional<TrainResult> train(const TrainRequest& request) { return train(request, nullptr); }

std::optional<TrainResult> train(const TrainRequest& request, const train::Start* shared) {
  const io::CacheUse cache;
  const ops::NoAutocast whatever_the_callers;
  const train::ProcessGroup ranks =
      request.process_group ? train::ProcessGroup(*request.process_group) : train::ProcessGroup();
  const Silence silence(!ranks.is_leader());
  const Quiet quiet(request.quiet);
  // Several ranks stop only in the loop, where they can agree to.
  const InterruptScope before_training(ranks.alone() ? request.should_stop : nullptr);
  std::optional<RunFolder> folder;
  if (request.resume && ranks.is_leader()) folder.emplace(RunFolder::open(*request.resume));
  std::optional<io::Output> record;
  if (request.result && ranks.is_leader()) record = record_output(request, *request.result);
  const Json file = config_of_run(request, folder, ranks);
  const store::Notes notes = store::notes_in(file);
  const config::Asked asked(request.settings, store::settings_in(file));
  if (!asked.of_run().data) throw UsageError("train needs --data DATA, or --resume RUN");
  const std::optional<store::Classifier> checkpoint = read_checkpoint(folder, ranks);
  const at::Device device = devices::start_compute(asked.of_run().device, asked.of_run().threads.value_or(0));
  require_own_devices(device, ranks);

  const train::Choice choice = choose(request, asked,
                                      checkpoint          ? train::reopen_start(asked, *checkpoint)
                                      : shared != nullptr ? *shared
                                                          : train::open_start(asked),
                                      {device, ranks, request.since_start, shared == nullptr});
  const train::Start& start = choice.start;
  const config::Options& options = choice.options;
  const data::Dataset& dataset = *start.dataset;
  const ops::FastConvolutions convolutions(options.fast_conv);
  Plan plan = train::make_plan(start, options, ranks, checkpoint ? &*checkpoint : nullptr);
  train::require_memory(plan, device);
  if (request.result && plan.classifier.task->kind.is_measured)
    plan.classifier.task->require(tasks::Need::kClasses, "--result");
  const eval::Selector selector(dataset, plan.classifier.provenance);
  const FinalImages images{request.result ? images_to_record(request, dataset, selector) : eval::Selection(),
                           images_to_report(dataset, selector, options),
                           plan.is_cross_validated() ? selector.to_choose_by() : eval::Selection()};

  request.on_start();
  if (ranks.is_leader() && !folder) {
    // A run that names no model has one name, whatever its data chooses.
    folder.emplace(RunFolder::create(
        request.out, asked.of_run().weights == config::kAutoWeights ? asked.of_run().model : options.model));
    folder->write_config(options, notes);  // From here on the run can be resumed.
  }
  if (folder) print_banner(dataset, plan, options, start.reason, device, folder->path());

  std::string stage = "before the first step";
  try {
    const int64_t steps = train::count_steps(plan, options, device, request.since_start, images.count(plan, options));
    const config::Options counted = config::with_steps(options, steps);
    // Nothing in a run that is resumed changes before this.
    const auto on_accepted = [&] {
      if (!folder) return;
      folder->remove_partial_files();
      folder->write_config(counted, notes);
      if (!checkpoint) folder->write_split(dataset, plan.partition);
    };
    const double seconds_before = request.since_start.seconds();
    const train::Outcome outcome = train::run_training(plan, counted, device, folder ? &*folder : nullptr,
                                                       {on_accepted, request.should_stop, request.on_epoch});
    if (!folder) return std::nullopt;
    if (!outcome.finished)
      throw stopped(fmt::format("after step {} of {} and saved", outcome.step, steps), *folder, request);
    stage = "after the last step and saved, but not yet scored";
    return finish({request, start, dataset, plan, images, notes, device}, counted, folder->path(), outcome, record,
                  seconds_before + outcome.seconds);
  } catch (const Interrupted&) {
    if (!folder) throw;
    throw stopped(stage, *folder, request);
  }
}

const std::vector<config::ModelSchema>& model_schemas() { return models::schemas(); }

}  // namespace flashcaps::api
