#include <ATen/Parallel.h>
#include <fmt/ranges.h>

#include "api/api.h"
#include "api/banner.h"
#include "api/result_record.h"
#include "api/run_report.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/text.h"
#include "data/known.h"
#include "data/layouts/layouts.h"
#include "io/cache.h"
#include "ops/conv2d/conv2d.h"
#include "train/budget.h"
#include "train/compute.h"
#include "train/config.h"
#include "train/loop.h"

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
    if (name != "data" && name != "unlabeled" && name != "weights" && name != "device" && name != "threads" &&
        name != "precision") {
      throw UsageError(
          "--resume cannot change {}; only data, unlabeled and weights (if they have moved), device, precision and "
          "threads",
          name);
    }
  }
  if (request.settings.value("weights", Json()) == train::kNoWeights)
    throw UsageError("--resume goes on as the run began; for --weights none, start a new run");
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

// The last model of a run that has saved one. The leader sends it, since the other ranks may not see its files.
std::optional<train::Classifier> read_checkpoint(const std::optional<RunFolder>& folder, const train::Team& team) {
  Json file;
  if (folder && std::filesystem::exists(folder->path() / train::kStateFile)) {
    const Path last = folder->path() / train::kLastModelFile;
    const Path path = std::filesystem::exists(last) ? last : folder->path() / train::kBestModelFile;
    const io::Bytes contents = io::map_file(path);
    file = {path.string(), Json::binary({contents.view.begin(), contents.view.end()})};
  }
  file = team.from_leader(file);
  if (file.is_null()) return std::nullopt;
  const std::vector<uint8_t>& bytes = file[1].get_binary();
  return train::Classifier::parse({bytes_of(bytes.data(), bytes.size())}, file[0], at::kCPU);
}

// A checkpoint holds all that its run took from the first weights, unless it is of format 1.
train::Start resolve_run(const std::vector<Json>& layers, const std::optional<train::Classifier>& checkpoint) {
  if (checkpoint && checkpoint->transferred) return {train::resolve_settings(layers)};
  return train::resolve_start(layers);
}

// A run of format 1 may have read its folders more literally than a new one would.
data::Dataset load_data_again(const train::Start& start, const train::Classifier& checkpoint) {
  data::LoadOptions options = train::load_options(start.settings, start.weights);
  options.geometry = checkpoint.preprocessing.geometry();
  const bool is_format_1 = options.reading.keeps_emnist_turned = !checkpoint.provenance.has_fingerprints();
  const auto load = [&] {
    data::Dataset dataset = data::load_dataset(start.settings.text("data"), options);
    dataset.adopt_classes(checkpoint.classes);
    return dataset;
  };
  try {
    data::Dataset dataset = load();
    const data::Split* split = dataset.training_split();
    const bool fits = split != nullptr && checkpoint.provenance.stored_division(*split) &&
                      (checkpoint.classes.empty() || checkpoint.classes == dataset.classes);
    if (fits || !is_format_1) return dataset;
  } catch (const Error&) {
    if (!is_format_1) throw;
  }
  options.reading.takes_every_folder = true;
  return load();
}

data::Dataset load_training_data(const train::Start& start) {
  const std::string data = start.settings.text("data");
  data::LoadOptions options = train::load_options(start.settings, start.weights);
  try {
    data::Dataset dataset = data::load_dataset(data, options);
    // The images' usual size is known only now. A large one among them has been shrunk to another.
    const data::Geometry chosen = train::choose_geometry(dataset, start.settings, start.weights);
    if (chosen.size == options.geometry.size || !dataset.has_fitted_images()) return dataset;
    options.geometry = chosen;
    const Silence no_second_warnings(true);
    return data::load_dataset(data, options);
  } catch (const data::MissingLabels& error) {
    throw Error("{}; or learn without labels, with --model infomax-capsnet", error.what());
  }
}

data::Dataset load_unlabelled(const Plan& plan, const Settings& settings) {
  data::LoadOptions options = plan.classifier.load_options(Json::object(), settings.on("strict"));
  options.labels = data::Labels::kOptional;
  return data::load_dataset(settings.text("unlabeled"), options);
}

// So that config.json repeats the run from anywhere.
void make_definite(train::Start& start, at::Device device, const train::Team& team) {
  Settings& settings = start.settings;
  for (const char* key : {"data", "unlabeled"}) {
    if (settings.has(key) && !data::is_known_data(settings.text(key)))
      settings.set(key, std::filesystem::canonical(settings.text(key)).string());
  }
  if (start.weights) settings.set("weights", start.weights->name);
  settings.set("threads", at::get_num_threads());
  settings.set("precision", team.from_leader(train::resolve_precision(settings.text("precision"), device)));
}

Error stopped(const std::string& when, const RunFolder& folder, const TrainRequest& request) {
  return Error("stopped {}; continue with: flashcaps train --resume {}{}", when, shell_word(folder.path().string()),
               request.result ? " --result " + shell_word(request.result->string()) : "");
}

}  // namespace

Json train(const TrainRequest& request) {
  const train::Team team = request.process_group ? train::Team(*request.process_group) : train::Team();
  const Silence silence(!team.leads());
  // Several ranks stop only in the loop, where they can agree to.
  const InterruptScope before_training(team.alone() ? request.should_stop : nullptr);
  std::optional<RunFolder> folder;
  if (request.resume && team.leads()) folder.emplace(RunFolder::open(*request.resume));
  std::optional<io::Output> record;
  if (request.result && team.leads()) record = record_output(request, *request.result);
  const std::vector<Json> layers = setting_layers(request, folder, team);
  if (train::peek_setting(layers, "data").is_null()) throw UsageError("train needs --data DATA, or --resume RUN");
  const std::optional<train::Classifier> checkpoint = read_checkpoint(folder, team);
  train::Start start = resolve_run(layers, checkpoint);
  Settings& settings = start.settings;
  require_same_settings(settings, team);
  const at::Device device =
      train::start_compute(settings.text("device"), settings.has("threads") ? settings.integer("threads") : 0);
  const ops::FastConvolutions convolutions(settings.on("fast_conv"));

  std::optional<io::CacheUse> loading(std::in_place);
  const data::Dataset dataset = checkpoint ? load_data_again(start, *checkpoint) : load_training_data(start);
  if (!request.resume) train::warn_of_idle_settings(start, dataset);
  Plan plan = checkpoint ? train::resume_plan(dataset, settings, *checkpoint, start.weights, team)
                         : train::make_plan(dataset, settings, start.weights, team);
  const data::Dataset unlabelled = settings.has("unlabeled") ? load_unlabelled(plan, settings) : data::Dataset();
  if (settings.has("unlabeled")) train::add_unlabelled(plan, dataset, unlabelled, settings);
  loading.reset();
  if (plan.training.size() < 2) throw Error("there is one training image, and learning needs two or more");
  const Selector selector(dataset, plan.classifier.provenance);
  const Selection scored = request.result ? images_to_record(request, dataset, selector) : Selection();
  const Selection reported = images_to_report(dataset, selector, settings.values());

  make_definite(start, device, team);
  train::keep_features(plan, settings, device);
  request.on_start();
  if (team.leads() && !folder) {
    folder.emplace(RunFolder::create(request.out, settings.text("model")));
    folder->write_config(settings);  // From here on the run can be resumed.
  }
  if (folder) print_banner(dataset, plan, settings, device, folder->path());
  // A result without labels is a probe's, which is fitted on the training images.
  const int64_t probed = request.result && plan.classifier.classes.empty() ? plan.division.train.size() : 0;
  // Nothing in a run that is resumed changes before this.
  const auto on_accepted = [&] {
    if (!folder) return;
    folder->remove_partial_files();
    folder->write_config(settings);
    if (!checkpoint) folder->write_split(dataset, plan.division);
  };

  std::string stage = "before the first step";
  try {
    const int64_t steps =
        train::count_steps(plan, settings, device, request.since_start, scored.size() + probed + reported.size());
    settings = train::resolve_settings({settings.values(), {{"steps", steps}}});
    const double seconds_before = request.since_start.seconds();
    const train::Outcome outcome =
        train::run_training(plan, settings, device, folder ? &*folder : nullptr, on_accepted, request.should_stop);
    if (!folder) return nullptr;
    if (!outcome.finished)
      throw stopped(fmt::format("after step {} of {} and saved", outcome.step, steps), *folder, request);

    stage = "after the last step and saved, but not yet scored";
    const InterruptScope after_training(request.should_stop);
    const Stopwatch scoring;
    Json summary{{"run", folder->path().string()}, {"device", device.str()}, {"steps", steps}, {"best", outcome.best}};
    if (plan.classifier.transferred) summary["weights"] = plan.classifier.transferred->to_json();
    const auto best = train::Classifier::load(folder->path(), device);
    if (record) {
      summary["result"] = result_record(request, settings, plan, best, dataset, scored,
                                        [&] { return seconds_before + outcome.seconds + scoring.seconds(); });
      record->write_json(summary["result"]);
    }
    const io::Output page = page_output(folder->path() / train::kReportFile);
    write_run_report(folder->path(), best, dataset, reported, plan.rank_batch_size(), device, page);
    summary["report"] = page.path().string();
    check_interrupt();
    return summary;
  } catch (const Interrupted&) {
    if (!folder) throw;
    throw stopped(stage, *folder, request);
  }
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
