#include "api/result_record.h"

#include "base/host.h"
#include "base/machine.h"
#include "base/version.h"
#include "devices/compute.h"
#include "eval/evaluate.h"
#include "eval/probes.h"
#include "eval/stress_tests.h"
#include "kernels/cpu/simd_targets.h"

namespace flashcaps::api {
namespace {

using train::Plan;

std::string describe_hardware(const config::Options& options, const Plan& plan) {
  const int64_t threads = options.threads.value_or(0);
  const at::Device device = plan.classifier.model->parameters.all().front().value.device();
  return fmt::format("{}, {}, {} thread{}{}{}", cpu_name(), kernels::simd_targets().front(), threads,
                     threads == 1 ? "" : "s", device.is_cpu() ? "" : ", " + devices::describe_device(device),
                     plan.ranks.alone() ? "" : fmt::format(", on each of {} ranks", plan.ranks.size()));
}

Json usual_fields(const TrainRequest& request, const store::Notes& notes, const config::Options& options,
                  const Plan& plan, const tasks::Metrics& test, double seconds) {
  const std::vector<std::string>& classes = plan.classifier.classes();
  const bool batch_norm = std::ranges::any_of(plan.classifier.model->parameters.all(),
                                              [](const nn::Parameter& parameter) { return parameter.is_statistic; });
  Json class_accuracy = Json::object();
  for (size_t label = 0; label < classes.size(); ++label) {
    if (test.classes[label].count > 0) class_accuracy[classes[label]] = test.classes[label].recall;
  }
  return {{"recipe", (request.config ? *request.config : request.result.value_or("")).stem().string()},
          {"model", options.model},
          {"dataset", Path(options.data.value_or("")).filename().string()},
          {"accuracy", test.accuracy},
          {"count", test.count},
          {"calibration_error", test.calibration_error},
          {"published", notes.published},
          {"short_run", notes.short_run},
          {"mirror", options.mirror},
          {"steps", options.steps},
          {"seconds", std::round(seconds)},
          {"seed", options.seed},
          {"split_seed", options.split_seed},
          {"precision", config::name_of(options.precision)},
          {"batch_norm", batch_norm},
          {"hardware", describe_hardware(options, plan)},
          {"commit", commit()},
          {"class_accuracy", class_accuracy}};
}

}  // namespace

io::Output record_output(const TrainRequest& request, const Path& path) {
  if (const auto& folder = request.resume ? request.resume : request.out;
      folder && store::belongs_to_run(path, *folder))
    throw UsageError("the run itself needs {}; choose another --result", path.string());
  const auto is_record = [](const Path& file) {
    const Json record = io::read_json_object(file);
    return std::ranges::all_of(std::array{"recipe", "model", "accuracy", "hardware", "commit"},
                               [&](const char* field) { return record.contains(field); });
  };
  return {path, {"the record of a result", is_record}};
}

eval::Selection images_to_record(const TrainRequest& request, const data::Dataset& dataset,
                                 const eval::Selector& selector) {
  if (dataset.classes.empty()) throw UsageError("--result needs data with labels");
  if (selector.has("test")) return selector.to_score("test", 0);
  if (request.result_may_be_of_validation && selector.has("val")) return selector.to_score("val", 0);
  throw UsageError("a result needs data with a test split, or --test-fraction");
}

Json result_record(const TrainRequest& request, const store::Notes& notes, const config::Options& options,
                   const Plan& plan, const store::Classifier& best, const data::Dataset& dataset,
                   const eval::Selection& scored, const std::function<double()>& seconds) {
  const at::Device device = best.model->parameters.all().front().value.device();
  const int64_t batch_size = plan.rank_batch_size();
  Json record;
  if (best.task->kind.is_judged_by_probes) {
    const search::Embedder embedder(best, {}, batch_size, device);
    const eval::Probes probes = eval::score_probes(embedder, dataset, scored, 0);
    record = usual_fields(request, notes, options, plan, probes.linear, seconds());
    record["probes"] = probes.scores;
    const search::Embedder of_capsules(best, "capsules", batch_size, device);
    record["probes"]["capsules"] = eval::score_probes(of_capsules, dataset, scored, 0).scores;
  } else {
    const tasks::Metrics metrics =
        tasks::measure(eval::evaluate(best, scored.subsets.front(),
                                      eval::EvalOptions{batch_size, device, {}, check_interrupt}.on(scored))
                           .outcomes(),
                       false);
    record = usual_fields(request, notes, options, plan, metrics, seconds());
    if (metrics.mean_average_precision) {
      record["mean_average_precision"] = metrics.mean_average_precision;
      record["ranked_accuracy"] = metrics.ranked_accuracy;
    }
    if (scored.split == "test" && plan.partition.val.size() > 0) {
      const tasks::Metrics val = tasks::measure(
          eval::evaluate(best, plan.partition.val, {batch_size, device, {}, check_interrupt}).outcomes(), false);
      record["validation"] = {{"accuracy", val.accuracy}, {"count", val.count}};
    }
    if (notes.published_pairs && scored.folds == 0) {
      record["pairs"] = eval::score_pairs(
          {best, scored.subsets, eval::match_classes(dataset, scored.subsets, best.classes()), batch_size, device});
      record["pairs"]["published"] = notes.published_pairs;
    }
  }
  record.update(Json(eval::Caveats(scored)));
  record.update(request.result_fields);
  return record;
}

}  // namespace flashcaps::api
