#include "api/result_record.h"

#include "api/readouts.h"
#include "base/host.h"
#include "base/machine.h"
#include "base/version.h"
#include "kernels/cpu/simd_targets.h"
#include "train/probes.h"
#include "train/run_folder.h"

namespace flashcaps::api {
namespace {

using train::Plan;

std::string describe_hardware(const Settings& settings, const Plan& plan) {
  const int64_t threads = settings.integer("threads");
  const bool on_gpu = plan.classifier.model->parameters.all().front().value.is_cuda();
  return fmt::format("{}, {}, {} thread{}{}{}", cpu_name(), kernels::simd_targets().front(), threads,
                     threads == 1 ? "" : "s", on_gpu ? ", CUDA" : "",
                     plan.team.alone() ? "" : fmt::format(", on each of {} ranks", plan.team.size()));
}

Json usual_fields(const TrainRequest& request, const Settings& settings, const Plan& plan, const train::Metrics& test,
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

Selection images_to_record(const TrainRequest& request, const data::Dataset& dataset, const Selector& selector) {
  if (dataset.classes.empty()) throw UsageError("--result needs data with labels");
  if (selector.has("test")) return selector.to_score("test", 0);
  if (request.result_may_be_of_validation && selector.has("val")) return selector.to_score("val", 0);
  throw UsageError("a result needs data with a test split, or --test-fraction");
}

Json result_record(const TrainRequest& request, const Settings& settings, const Plan& plan,
                   const train::Classifier& best, const data::Dataset& dataset, const Selection& scored,
                   const std::function<double()>& seconds) {
  const at::Device device = best.model->parameters.all().front().value.device();
  const int64_t batch_size = plan.rank_batch_size();
  Json record;
  if (best.classes.empty()) {
    const search::Embedder embedder(best, {}, batch_size, device);
    const Readouts readouts = score_readouts(embedder, dataset, scored, 0);
    record = usual_fields(request, settings, plan, readouts.linear, seconds());
    record["probes"] = readouts.to_json(embedder.features());
  } else {
    const train::Metrics metrics =
        train::evaluate(best, scored.subsets.front(), {batch_size, device, {}, check_interrupt}).metrics();
    record = usual_fields(request, settings, plan, metrics, seconds());
    if (settings.has("published_pairs")) {
      record["pairs"] = train::score_pairs(
          {best, scored.subsets, match_classes(dataset, scored.subsets, best.classes), batch_size, device});
      record["pairs"]["published"] = settings.number("published_pairs");
    }
  }
  record.update(scored.to_json());
  record.update(request.result_fields);
  return record;
}

}  // namespace flashcaps::api
