#include "api/train.h"

#include "api/banner.h"
#include "api/result_record.h"
#include "api/run_report.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/text.h"
#include "data/layouts/layouts.h"
#include "devices/compute.h"
#include "eval/calibrate.h"
#include "io/cache.h"
#include "ops/conv2d/conv2d.h"
#include "ops/support.h"
#include "train/budget.h"
#include "train/loop.h"

namespace flashcaps::api {
namespace {

using store::RunFolder;
using train::Plan;

config::Asked what_is_asked(const TrainRequest& request, const std::optional<RunFolder>& resumed,
                            const train::ProcessGroup& ranks) {
  if (!request.resume)
    return config::Asked(request.settings, request.config ? store::read_config(*request.config) : Json::object());
  if (request.config || request.out) throw UsageError("--resume takes its folder and settings from the run");
  return config::Asked::resuming(ranks.from_leader(resumed ? resumed->read_config() : Json()), request.settings,
                                 models::schemas());
}

void require_same_options(const config::Options& options, const train::ProcessGroup& ranks) {
  config::Keys keys = config::run_keys(models::family_named(options.model).schema.keys);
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
  if (const std::optional<Path> path = folder ? checkpoint_of(folder->path()) : std::nullopt) {
    const io::Bytes contents = io::map_file(*path);
    file = {path->string(), Json::binary({contents.view.begin(), contents.view.end()})};
  }
  file = ranks.from_leader(file);
  if (file.is_null()) return std::nullopt;
  const std::vector<uint8_t>& bytes = file[1].get_binary();
  return store::Classifier::parse({bytes_of(bytes.data(), bytes.size())}, file[0], at::kCPU);
}

// A stored run may have read its data more literally than a new one would. If no reading fits, the newest says why.
data::Dataset load_data_again(const train::Start& start, const store::Classifier& checkpoint) {
  data::LoadOptions options = train::load_options(start.options, start.weights);
  options.geometry = checkpoint.preprocessing.geometry();
  train::take_patterns(checkpoint, options.reading);
  options.reading.model_classes = checkpoint.classes();
  options.reading.keeps_emnist_turned = !checkpoint.provenance.has_fingerprints();
  const auto load = [&](int literalness) {
    options.reading.repeats_a_run = literalness > 0;
    options.reading.takes_every_folder = literalness > 1;
    data::Dataset dataset = data::load_dataset(start.options.data.value_or(""), options);
    dataset.adopt_classes(checkpoint.classes());
    return dataset;
  };
  for (const int literalness : {0, 1, 2}) {
    const Silence of_readings_that_may_not_fit(true);
    try {
      data::Dataset dataset = load(literalness);
      const data::Split* split = dataset.training_split();
      if (split != nullptr && checkpoint.provenance.stored_partition(*split) &&
          (!checkpoint.task->is_supervised() || checkpoint.classes() == dataset.classes))
        return dataset;
    } catch (const Error&) {
      continue;
    }
  }
  return load(0);
}

RunInputs inputs_of(const config::Asked& asked, const std::optional<store::Classifier>& checkpoint,
                    const train::ProcessGroup& ranks) {
  // A checkpoint holds all that its run took from the first weights, unless it is of format 1.
  train::Start start = train::resolve_start(asked, !checkpoint || !checkpoint->transferred);
  require_same_options(start.options, ranks);
  if (!checkpoint) return open_inputs(asked, std::move(start));
  data::Dataset dataset = load_data_again(start, *checkpoint);
  return {std::move(start), std::move(dataset)};
}

data::Dataset load_unlabelled(const Plan& plan, const std::string& unlabeled, bool strict) {
  data::LoadOptions options = plan.classifier.load_options(Json::object(), strict);
  options.labels = data::Labels::kOptional;
  return data::load_dataset(unlabeled, options);
}

bool can_calibrate(const Plan& plan) { return plan.classifier.task->is_supervised() && plan.partition.val.size() > 0; }

// Those that must pass through the backbone.
int64_t images_to_calibrate(const Plan& plan, const config::Options& options) {
  if (!can_calibrate(plan) || train::keeps_features(plan, options, options.head_steps)) return 0;
  return plan.partition.val.size() + eval::images_for_class_means(plan.classifier, plan.training.labelled).size();
}

eval::EvalOptions scoring_options(const Plan& plan, const config::Options& options, const store::Classifier& best,
                                  at::Device device) {
  return {plan.rank_batch_size(),
          device,
          {},
          check_interrupt,
          train::keeps_features(plan, options, best.step - 1) ? plan.kept_features.lookup() : nullptr};
}

// Also stores the calibration in the run's best model.
store::Classifier calibrated_best(const RunFolder& folder, const Plan& plan, const config::Options& options,
                                  double selection_bias, at::Device device) {
  store::Classifier best = store::Classifier::load(folder.path(), device);
  if (best.calibration || !can_calibrate(plan)) return best;
  best.calibration = eval::calibrate(best, plan.training.labelled, plan.partition.val, selection_bias,
                                     scoring_options(plan, options, best, device));
  io::write_safetensors(folder.path() / store::kBestModelFile,
                        best.to_file(best.model->parameters.tensors(), best.step));
  return best;
}

Stopped stopped(const std::string& when, const RunFolder& folder, const TrainRequest& request) {
  return Stopped("stopped {}; continue with: flashcaps train --resume {}{}", when, shell_word(folder.path().string()),
                 request.result ? " --result " + shell_word(request.result->string()) : "");
}

}  // namespace

RunInputs open_inputs(const config::Asked& asked, train::Start start) {
  const std::string data = start.options.data.value_or("");
  data::LoadOptions options = train::load_options(start.options, start.weights);
  options.geometry = train::geometry_to_load(start);
  try {
    data::Dataset dataset = data::load_dataset(data, options);
    if (start.may_choose_weights) start = train::choose_weights(asked, dataset);
    // The images' usual size is known only now. A large one among them has been shrunk to another.
    const data::Geometry chosen = train::choose_geometry(dataset, start.options, start.weights);
    if (chosen.size == options.geometry.size || !dataset.has_fitted_images())
      return {std::move(start), std::move(dataset)};
    options.geometry = chosen;
    const Silence no_second_warnings(true);
    return {std::move(start), data::load_dataset(data, options)};
  } catch (const data::MissingLabels& error) {
    throw Error("{}; or learn without labels, with --model infomax-capsnet", error.what());
  }
}

std::optional<Path> checkpoint_of(const Path& folder) {
  if (!std::filesystem::exists(folder / store::kStateFile)) return std::nullopt;
  const Path last = folder / store::kLastModelFile;
  return std::filesystem::exists(last) ? last : folder / store::kBestModelFile;
}

std::optional<TrainResult> train(const TrainRequest& request) { return train(request, nullptr); }

std::optional<TrainResult> train(const TrainRequest& request, const RunInputs* shared) {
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
  const config::Asked asked = what_is_asked(request, folder, ranks);
  if (!asked.of_run().data) throw UsageError("train needs --data DATA, or --resume RUN");
  const std::optional<store::Classifier> checkpoint = read_checkpoint(folder, ranks);
  const at::Device device = devices::start_compute(asked.of_run().device, asked.of_run().threads.value_or(0));
  require_own_devices(device, ranks);

  const bool shares_inputs = shared != nullptr && !checkpoint;
  const RunInputs own = shares_inputs ? RunInputs() : inputs_of(asked, checkpoint, ranks);
  const RunInputs& inputs = shares_inputs ? *shared : own;
  const data::Dataset& dataset = inputs.dataset;
  train::Start start = shares_inputs ? train::start_from(asked, inputs.start.weights) : inputs.start;
  start.reason = inputs.start.reason;
  const config::Options& options = start.options;
  require_same_options(options, ranks);  // The data may have chosen them, and another rank's data may differ.
  const ops::FastConvolutions convolutions(options.fast_conv);
  if (!request.resume) train::warn_of_idle_options(start, dataset);
  if (dataset.has_several_labels() && !asked.names(config::Key::best_metric) &&
      options.best_metric == config::BestMetric::kAccuracy)
    start.options.best_metric = config::BestMetric::kAveragePrecision;
  Plan plan = checkpoint ? train::resume_plan(dataset, options, *checkpoint, start.weights, ranks)
                         : train::make_plan(dataset, options, start.weights, ranks, inputs.started_folds);
  train::require_memory(plan, device);
  if (!request.resume && options.time && options.views && options.unfreeze == 0 && !asked.names(config::Key::views) &&
      !asked.names(config::Key::unfreeze) && train::keeps_features(plan, options, 0)) {
    start.options = train::spend_time(plan, options, device, request.since_start);
    const Silence no_second_warnings(true);
    plan = train::make_plan(dataset, options, start.weights, ranks, inputs.started_folds);
  }
  const data::Dataset unlabelled =
      options.unlabeled ? load_unlabelled(plan, *options.unlabeled, options.strict) : data::Dataset();
  if (options.unlabeled) train::add_unlabelled(plan, dataset, unlabelled, options);
  train::require_memory(plan, device);  // The plan may have grown.
  if (plan.training.size() < 2) throw Error("there is one training image, and learning needs two or more");
  const eval::Selector selector(dataset, plan.classifier.provenance);
  const eval::Selection scored = request.result ? images_to_record(request, dataset, selector) : eval::Selection();
  const eval::Selection reported = images_to_report(dataset, selector, options);

  const config::Config settled = train::final_config(start, device, ranks);
  request.on_start();
  if (ranks.is_leader() && !folder) {
    // A run that names no model has one name, whatever its data chooses.
    folder.emplace(RunFolder::create(request.out, start.reason.empty() ? options.model : asked.of_run().model));
    folder->write_config(settled);  // From here on the run can be resumed.
  }
  if (folder) print_banner(dataset, plan, *settled, start.reason, device, folder->path());
  // A result without labels is a probe's, which is fitted on the training images.
  const int64_t probed = request.result && !plan.classifier.task->is_supervised() ? plan.partition.train.size() : 0;
  // Nothing in a run that is resumed changes before this.
  const auto on_accepted = [&](const config::Config& config) {
    if (!folder) return;
    folder->remove_partial_files();
    folder->write_config(config);
    if (!checkpoint) folder->write_split(dataset, plan.partition);
  };

  std::string stage = "before the first step";
  try {
    const int64_t steps =
        train::count_steps(plan, settled, device, request.since_start,
                           scored.size() + probed + reported.size() + images_to_calibrate(plan, options));
    const config::Config config = settled.with_steps(steps);
    const double seconds_before = request.since_start.seconds();
    const train::Outcome outcome =
        train::run_training(plan, config, device, folder ? &*folder : nullptr,
                            {[&] { on_accepted(config); }, request.should_stop, request.on_epoch});
    if (!folder) return std::nullopt;
    if (!outcome.finished)
      throw stopped(fmt::format("after step {} of {} and saved", outcome.step, steps), *folder, request);

    stage = "after the last step and saved, but not yet scored";
    const InterruptScope after_training(request.should_stop);
    const Stopwatch scoring;
    TrainResult summary{folder->path(), device.str(), outcome.step, outcome.best, plan.classifier.transferred};
    const store::Classifier best = calibrated_best(*folder, plan, *config, outcome.selection_bias, device);
    if (record) {
      summary.record = result_record(request, *config.with_steps(outcome.step), plan, best, dataset, scored,
                                     [&] { return seconds_before + outcome.seconds + scoring.seconds(); });
      record->write_json(*summary.record);
    }
    const io::Output page = page_output(folder->path() / store::kReportFile);
    report::Record ended = report::Record::read(folder->path());
    ended.has_ended = true;
    summary.reported =
        write_run_report(ended, best, dataset, reported, scoring_options(plan, *config, best, device), page)
            .predictions;
    summary.report = page.path();
    check_interrupt();
    return summary;
  } catch (const Interrupted&) {
    if (!folder) throw;
    throw stopped(stage, *folder, request);
  }
}

const std::vector<config::ModelSchema>& model_schemas() { return models::schemas(); }

}  // namespace flashcaps::api
