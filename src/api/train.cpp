#include <ATen/Parallel.h>
#include <fmt/ranges.h>

#include "api/api.h"
#include "api/readouts.h"
#include "api/run_report.h"
#include "base/errors.h"
#include "base/host.h"
#include "base/machine.h"
#include "base/text.h"
#include "base/version.h"
#include "data/known.h"
#include "data/layouts/layouts.h"
#include "kernels/cpu/simd_targets.h"
#include "ops/conv2d/conv2d.h"
#include "train/budget.h"
#include "train/compute.h"
#include "train/config.h"
#include "train/evaluate.h"
#include "train/loop.h"
#include "train/probes.h"

namespace flashcaps::api {
namespace {

using train::Plan;
using train::RunFolder;

// Later ones win.
std::vector<Json> setting_layers(const TrainRequest& request, const std::optional<RunFolder>& resumed,
                                 const train::Team& team) {
  if (!request.resume) {
    std::vector<Json> layers{request.config ? train::read_config(*request.config) : Json::object(), request.settings};
    const Json data = train::peek_setting(layers, "data");
    if (data.is_string() && data::may_be_flipped(data)) layers.insert(layers.begin(), Json{{"augment", "flip"}});
    return layers;
  }
  if (request.config || request.out) throw UsageError("--resume takes its folder and settings from the run");
  for (const auto& [name, value] : request.settings.items()) {
    if (name != "data" && name != "unlabeled" && name != "weights" && name != "device" && name != "threads") {
      throw UsageError(
          "--resume cannot change {}; only data, unlabeled and weights (if they have moved), device and threads", name);
    }
  }
  return {team.from_leader(resumed ? resumed->read_config() : Json()), request.settings};
}

void require_same_settings(const Settings& settings, const train::Team& team) {
  constexpr std::array kOwn{"data", "unlabeled", "weights", "device", "threads"};
  const std::vector<Json> all = team.gather(settings.values());
  for (size_t rank = 1; rank < all.size(); ++rank) {
    for (const auto& [name, value] : all.front().items()) {
      if (std::ranges::count(kOwn, name) == 0 && all[rank].value(name, Json()) != value)
        throw UsageError("ranks 0 and {} differ in {}; give every rank the same command", rank, name);
    }
  }
}

Json presets_of(const train::Weights& weights, std::vector<Json> layers) {
  layers.insert(layers.begin(), Json{{"model", weights.usual_model()}});
  return weights.presets_for(train::peek_setting(layers, "model"));
}

data::Dataset load_training_data(const Settings& settings, const std::optional<train::Weights>& weights) {
  try {
    return data::load_dataset(settings.text("data"), train::load_options(settings, weights));
  } catch (const data::MissingLabels& error) {
    throw Error("{}; or learn without labels, with --model infomax-capsnet", error.what());
  }
}

// The images that a recorded result is scored on.
data::Subset test_images(const data::Dataset& dataset, const Plan& plan) {
  if (dataset.classes.empty()) throw UsageError("--result needs data with labels");
  if (dataset.splits.size() > 1 && dataset.splits.contains("test"))
    return data::Subset::whole(dataset.splits.at("test"));
  if (plan.division.test.size() == 0) throw UsageError("--result needs data with a test split, or --test-fraction");
  return plan.division.test;
}

void describe(const data::Dataset& dataset, const Plan& plan, const Settings& settings, const RunFolder& folder) {
  const data::Preprocessing& input = plan.classifier.preprocessing;
  const bool kept = std::ranges::all_of(plan.division.train.split->samples, [&](const data::Sample& sample) {
    return sample.facts().height == input.height && sample.facts().width == input.width;
  });
  note(fmt::format("data   {}: {} training and {} validation images, {} classes{}", dataset.layout,
                   plan.division.train.size(), plan.division.val.size(), plan.classifier.classes.size(),
                   dataset.groups.empty() ? "" : fmt::format(", {} groups", dataset.groups.size())));
  if (const int64_t labelled = plan.training.labelled.size(); labelled < plan.training.size())
    note(fmt::format("       learning from {} images with labels and {} without", labelled,
                     plan.training.size() - labelled));
  note(fmt::format(
      "input  {}x{}x{} ({}){}", input.height, input.width, input.channels,
      kept ? "their own size" : "resized by " + input.resize,
      input.range.empty() ? "" : fmt::format(", values from {:g} to {:g}", input.range[0], input.range[1])));
  if (const int64_t copies = plan.classifier.provenance.count_trained_on(plan.division.val); copies > 0) {
    warn(fmt::format("{} validation images are identical to a training image", copies));
  }
  note(fmt::format("model  {}, {:.2f} million parameters, {}, {} threads", settings.text("model"),
                   plan.classifier.model->parameters.count() / 1e6, settings.text("precision"),
                   settings.integer("threads")));
  if (!plan.team.alone()) {
    double bytes = 0;
    for (const nn::Parameter& parameter : plan.classifier.model->parameters.all())
      bytes += parameter.rate > 0 ? sizeof(float) * parameter.count() : 0;
    note(fmt::format("ranks  {}, each with up to {} images and {} of gradients a step", plan.team.size(),
                     plan.rank_batch_size(), format_bytes(bytes)));
  }
  if (settings.has("weights")) {
    note(fmt::format("start  {}\n{}", settings.text("weights"), plan.transfer.describe()));
  } else if (settings.on("freeze")) {
    warn("freeze acts on transferred layers, and there are none without --weights");
  }
  note(fmt::format("run    {}", folder.path().string()));
}

std::string describe_hardware(const Settings& settings, const Plan& plan) {
  const int64_t threads = settings.integer("threads");
  const bool on_gpu = plan.classifier.model->parameters.all().front().value.is_cuda();
  return fmt::format("{}, {}, {} thread{}{}{}", cpu_name(), kernels::simd_targets().front(), threads,
                     threads == 1 ? "" : "s", on_gpu ? ", CUDA" : "",
                     plan.team.alone() ? "" : fmt::format(", on each of {} ranks", plan.team.size()));
}

io::Output record_output(const TrainRequest& request, const Path& path) {
  if (const auto& folder = request.resume ? request.resume : request.out;
      folder && train::belongs_to_run(path, *folder))
    throw UsageError("the run itself needs {}; choose another --result", path.string());
  const auto is_record = [](const Path& file) {
    const Json record = io::read_json_object(file);
    return std::ranges::all_of(std::array{"recipe", "model", "accuracy", "hardware", "commit"},
                               [&](const char* field) { return record.contains(field); });
  };
  return {path, {"the record of a result", is_record}};
}

Json result_record(const TrainRequest& request, const Settings& settings, const Plan& plan, const train::Metrics& test,
                   double seconds) {
  const std::vector<std::string>& classes = plan.classifier.classes;
  const bool batch_norm = std::ranges::any_of(plan.classifier.model->parameters.all(),
                                              [](const nn::Parameter& parameter) { return parameter.is_statistic; });
  Json class_accuracy = Json::object();
  for (size_t label = 0; label < classes.size(); ++label) {
    if (test.classes[label].count > 0) class_accuracy[classes[label]] = test.classes[label].recall;
  }
  return {{"recipe", (request.config ? *request.config : request.result.value_or("")).stem().string()},
          {"model", settings.text("model")},
          {"dataset", Path(settings.text("data")).filename().string()},
          {"accuracy", test.accuracy},
          {"count", test.count},
          {"published", settings.values()["published"]},
          {"short_run", settings.on("short_run")},
          {"mirror", settings.values().value("mirror", false)},
          {"steps", settings.integer("steps")},
          {"seconds", std::round(seconds)},
          {"seed", settings.integer("seed")},
          {"split_seed", settings.integer("split_seed")},
          {"precision", settings.text("precision")},
          {"batch_norm", batch_norm},
          {"hardware", describe_hardware(settings, plan)},
          {"commit", commit()},
          {"class_accuracy", class_accuracy}};
}

}  // namespace

Json train(const TrainRequest& request) {
  const train::Team team = request.process_group ? train::Team(*request.process_group) : train::Team();
  const Silence silence(!team.leads());
  std::optional<RunFolder> folder;
  if (request.resume && team.leads()) folder.emplace(RunFolder::open(*request.resume));
  std::optional<io::Output> record;
  if (request.result && team.leads()) record = record_output(request, *request.result);
  const std::vector<Json> layers = setting_layers(request, folder, team);
  if (train::peek_setting(layers, "data").is_null()) throw UsageError("train needs --data DATA, or --resume RUN");
  std::optional<train::Weights> weights;
  if (const Json name = train::peek_setting(layers, "weights"); !name.is_null()) weights = train::open_weights(name);
  Settings settings = train::resolve_settings(layers, weights ? presets_of(*weights, layers) : Json::object());
  require_same_settings(settings, team);
  const at::Device device =
      train::start_compute(settings.text("device"), settings.has("threads") ? settings.integer("threads") : 0);
  const ops::FastConvolutions convolutions(settings.on("fast_conv"));
  const data::Dataset dataset = load_training_data(settings, weights);
  Plan plan = train::make_plan(dataset, settings, weights, team);
  data::Dataset unlabelled;
  if (settings.has("unlabeled")) {
    data::LoadOptions options = plan.classifier.load_options(Json::object(), settings.on("strict"));
    options.labels = data::Labels::kOptional;
    unlabelled = data::load_dataset(settings.text("unlabeled"), options);
    train::add_unlabelled(plan, dataset, unlabelled, settings);
  }
  if (plan.training.size() < 2) throw Error("there is one training image, and learning needs two or more");
  const data::Subset test = request.result ? test_images(dataset, plan) : data::Subset();

  // config.json holds definite values, so that it repeats the run from anywhere.
  for (const char* key : {"data", "unlabeled"}) {
    if (settings.has(key) && !data::is_known_data(settings.text(key)))
      settings.set(key, std::filesystem::canonical(settings.text(key)).string());
  }
  if (weights) settings.set("weights", weights->name);
  settings.set("threads", at::get_num_threads());
  settings.set("precision", team.from_leader(train::resolve_precision(settings.text("precision"), device)));
  train::keep_features(plan, settings, device);
  request.on_start();
  if (team.leads()) {
    if (!folder) folder.emplace(RunFolder::create(request.out, settings.text("model")));
    folder->write_config(settings);  // From here on the run can be resumed.
    describe(dataset, plan, settings, *folder);
  }
  // A result without labels is a probe's, which is fitted on the training images.
  const int64_t probed = request.result && plan.classifier.classes.empty() ? plan.division.train.size() : 0;
  const int64_t reported =
      images_to_report(dataset, plan.classifier.provenance, settings.values()).subsets.front().size();
  const int64_t steps =
      train::count_steps(plan, settings, device, request.since_start, test.size() + probed + reported);
  settings = train::resolve_settings({settings.values(), {{"steps", steps}}});
  if (folder) {
    folder->write_config(settings);
    folder->write_split(dataset, plan.division);
  }

  const double seconds_before = request.since_start.seconds();
  const train::Outcome outcome =
      train::run_training(plan, settings, device, folder ? &*folder : nullptr, request.should_stop);
  if (!folder) return nullptr;
  if (!outcome.finished) {
    throw Error("stopped after step {} of {} and saved; continue with: flashcaps train --resume {}", outcome.step,
                steps, shell_word(folder->path().string()));
  }
  Json summary{{"run", folder->path().string()}, {"steps", steps}, {"best", outcome.best}};
  if (weights) summary["weights"] = plan.transfer.to_json();
  const Stopwatch scoring;
  const auto best = train::Classifier::load(folder->path(), device);
  if (request.result) {
    std::optional<Readouts> readouts;
    const search::Embedder embedder(best, {}, plan.rank_batch_size(), device);
    if (best.classes.empty()) readouts = score_readouts(embedder, dataset, {"test", {test}, plan.division.train}, 0);
    const train::Metrics metrics =
        readouts ? readouts->linear : train::evaluate(best, test, {plan.rank_batch_size(), device}).metrics();
    summary["result"] =
        result_record(request, settings, plan, metrics, seconds_before + outcome.seconds + scoring.seconds());
    if (readouts) summary["result"]["probes"] = readouts->to_json(embedder.features());
    if (!readouts && settings.has("published_pairs")) {
      summary["result"]["pairs"] = train::score_pairs(
          {best, {test}, match_classes(dataset, {test}, best.classes), plan.rank_batch_size(), device});
      summary["result"]["pairs"]["published"] = settings.number("published_pairs");
    }
    summary["result"].update(request.result_fields);
    record->write_json(summary["result"]);
  }
  summary["report"] = (folder->path() / train::kReportFile).string();
  write_run_report(folder->path(), best, dataset, plan.rank_batch_size(), device,
                   page_output(folder->path() / train::kReportFile));
  return summary;
}

std::string describe_settings() {
  const auto rows = [](const Schema& schema) {
    std::string text;
    for (const Setting& setting : schema) {
      const std::string value = !setting.choices.empty()     ? fmt::format("{}", fmt::join(setting.choices, "|"))
                                : setting.preset.is_null()   ? ""
                                : setting.preset.is_string() ? setting.preset.get<std::string>()
                                                             : setting.preset.dump();
      text += fmt::format("  {:<28}  {}\n", setting.name + "=" + value, setting.help);
    }
    return text;
  };
  std::string text = "Settings, for --set and --config, with their presets:\n" + rows(train::run_schema());
  for (const models::Family& family : models::families()) {
    std::string presets;
    for (const auto& [name, value] : family.run_presets.items())
      presets += fmt::format(", with {}={}", name, value.dump());
    text += fmt::format("Of {}{}:\n{}", family.name, presets, rows(family.settings));
  }
  return text;
}

}  // namespace flashcaps::api
