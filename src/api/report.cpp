#include <set>

#include "api/api.h"
#include "api/run_report.h"
#include "base/text.h"
#include "data/known.h"
#include "devices/compute.h"
#include "report/findings.h"
#include "report/measured.h"
#include "store/feature_cache.h"
#include "store/run_folder.h"
#include "train/partition.h"

namespace flashcaps::api {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostTrainingImages = 2000;

// A run's best model with its data.
struct OpenRun {
  OpenRun(const ReportRequest& request, const report::Record& record)
      : device(devices::start_compute(request.compute.device, request.compute.threads)),
        best(store::Classifier::load(record.folder, device)),
        dataset([&] {
          data::LoadOptions options = best.load_options(Json::object(), false);
          if (best.task->kind.is_judged_by_probes) options.labels = data::Labels::kOptional;
          return data::load_dataset(request.data.value_or(record.options.data.value_or("")), options);
        }()),
        selector(dataset, best.provenance) {}

  at::Device device;
  store::Classifier best;
  data::Dataset dataset;
  eval::Selector selector;
};

report::Page report_one(const ReportRequest& request, const report::Record& record, const io::Output& page) {
  const std::string data = request.data.value_or(record.options.data.value_or(""));
  const bool has_data = request.data || data::can_locate_data(data);
  if (!has_data || !fs::exists(record.folder / store::kBestModelFile)) {
    warn(fmt::format("{}; {}", has_data ? "the run has no model yet" : data + " has gone, and --data names no other",
                     fs::exists(page.path()) ? "the page stays as it is" : "the page has only curves and settings"));
    report::Page bare = report::run_page(record, nullptr);
    if (!fs::exists(page.path())) page.write({bare.html});
    return bare;
  }
  const OpenRun run(request, record);
  if (!run.selector.is_the_runs_data())
    throw Error("{} does not hold the images that {} was trained on", data, record.folder.string());
  const eval::Selection shown = request.split ? run.selector.to_score(request.split, 0)
                                              : images_to_report(run.dataset, run.selector, record.options);
  if (shown.subsets.size() > 1) throw UsageError("a run's page shows one split");
  const eval::EvalOptions scoring{.batch_size = request.compute.batch_size,
                                  .device = run.device,
                                  .features = store::FeatureCache::to_predict(run.best, run.device, shown.size())};
  return write_run_report(record, run.best, run.dataset, shown, scoring, page).page;
}

// Replaces the record's score, and keeps what a paired test needs.
void score_anew(const ReportRequest& request, const std::string& metric, report::Record& record) {
  const OpenRun run(request, record);
  run.best.task->require(tasks::Need::kClasses, "--split");
  const eval::Selection images = run.selector.to_score(request.split, 0);
  const auto found = eval::Predictions::of(run.best, run.dataset, images.subsets,
                                           eval::EvalOptions{request.compute.batch_size, run.device}.on(images));
  record.score = report::Score::of(images.split, tasks::measure(found.outcomes, false));
  record.score.units = {found.units.begin(), found.units.end()};
  record.score.jackknife = tasks::jackknife(found.outcomes, found.units, metric);
}

std::string metric_to_compare(const ReportRequest& request, const std::vector<report::Record>& records) {
  const auto has_precision = [](const report::Record& of) {
    return of.score.metrics.contains("mean_average_precision");
  };
  const std::map<std::string, double>& stored = records.front().score.metrics;
  if (request.metric && stored.contains(*request.metric)) return *request.metric;
  for (const char* name : {"mean_iou", "mean_error", "r2", "false_alarms"}) {
    if (!request.metric && stored.contains(name)) return name;
  }
  if (!request.metric) return std::ranges::all_of(records, has_precision) ? "mean_average_precision" : "accuracy";
  std::vector<std::string> known;
  for (const auto& [name, value] : tasks::Metrics{.micro_f1 = 0}.summary()) known.push_back(name);
  if (std::ranges::count(known, *request.metric) == 0) throw unknown_name("metric", *request.metric, known);
  return *request.metric;
}

std::vector<Path> write_charts(const Path& folder, const report::Page& page) {
  std::vector<io::Output> files;
  files.reserve(page.charts.size());
  for (const auto& [name, svg] : page.charts)
    files.emplace_back(folder / (name + ".svg"), io::OutputKind{"a chart", report::is_page});
  std::vector<Path> paths;
  for (size_t at = 0; at < files.size(); ++at) {
    files[at].write({page.charts[at].second});
    paths.push_back(files[at].path());
  }
  return paths;
}

}  // namespace

io::Output page_output(const io::Path& path) {
  return {io::with_extension(path, "--out", ".html"), {"a report", report::is_page}};
}

eval::Selection images_to_report(const data::Dataset& dataset, const eval::Selector& selector,
                                 const config::Options& options) {
  const bool tests_on_fold = options.fold && !train::fold_validates(dataset, options);
  if (tests_on_fold && selector.can_score("fold")) return selector.to_score("fold", 0);
  if (selector.can_score("test") &&
      ((tests_on_fold && dataset.own_split("test") == nullptr) || !selector.can_score("val")))
    return selector.to_score("test", 0);
  return selector.can_score("val") ? selector.to_score("val", 0) : selector.take("train", kMostTrainingImages);
}

RunReport write_run_report(report::Record record, const store::Classifier& best, const data::Dataset& dataset,
                           const eval::Selection& shown, const eval::EvalOptions& options, const io::Output& page) {
  const report::Examined subject{best, dataset, shown.subsets.front(), options.on(shown)};
  auto [findings, predictions, metrics] = best.task->kind.is_measured ? report::Findings() : report::examine(subject);
  record.score = metrics ? report::Score::of(shown.split, *metrics) : report::Score{shown.split};
  std::shared_ptr<const eval::Measurement> measurement;
  if (best.task->kind.is_measured) {
    measurement =
        std::make_shared<eval::Measurement>(eval::Measurement::of(best, dataset, {subject.images}, subject.options));
    const tasks::Figures figures = measurement->figures();
    findings = report::describe_measurement(*measurement, figures);
    findings.update(report::draw_galleries(subject, *measurement));
    record.score = report::Score::of(shown.split, figures);
  }
  findings.update(Json(eval::Caveats(shown)));
  if (!best.learning_curve.empty()) findings["learning_curve"] = best.learning_curve;
  const eval::Selector selector(dataset, best.provenance);
  if (shown.split != "test" && selector.can_score("test")) {
    findings["test_command"] = fmt::format("flashcaps eval {} --data {}", shell_word(record.folder.string()),
                                           shell_word(record.options.data.value_or("")));
  }
  // Comparisons take this score, so it must be of the usual images.
  if (record.finished() &&
      (!selector.is_the_runs_data() || shown.split == images_to_report(dataset, selector, record.options).split))
    report::write_score(record.folder, record.score);
  RunReport written{report::run_page(record, findings),
                    std::make_shared<const eval::Predictions>(std::move(predictions)), measurement};
  page.write({written.page.html});
  return written;
}

void rescore_run(const io::Path& folder, const store::Classifier& best, const data::Dataset& other,
                 const eval::Selection& validation, const eval::EvalOptions& options) {
  if (!fs::exists(folder / store::kConfigFile)) return;
  const report::Record record = report::Record::read(folder);
  const io::Output page = page_output(folder / store::kReportFile);
  const auto rescore_on = [&](const data::Dataset& dataset) {
    const eval::Selector selector(dataset, best.provenance);
    if (selector.is_the_runs_data())
      write_run_report(record, best, dataset, images_to_report(dataset, selector, record.options), options, page);
    return selector.is_the_runs_data();
  };
  const std::string own = record.options.data.value_or("");
  if (rescore_on(other) ||
      (data::can_locate_data(own) && rescore_on(data::load_dataset(own, best.load_options(Json::object(), false)))))
    return;
  eval::Selection choosers = validation;
  choosers.chose_epoch = validation.size();
  write_run_report(record, best, other, choosers, options, page);
}

ReportResult write_report(const ReportRequest& request) {
  std::vector<report::Record> records;
  std::set<Path> seen;
  for (const Path& given : request.runs) {
    for (const Path& run : report::runs_in(given)) {
      report::Record record = report::Record::read(run);
      if (seen.insert(fs::canonical(run)).second) records.push_back(std::move(record));
    }
  }
  const bool alone = records.size() == 1;
  if (request.data && !alone && !request.split)
    throw UsageError("--data is for the page of one run, or with --split; this comparison needs none");
  ReportResult result{.metric = metric_to_compare(request, records)};
  const io::Output file =
      page_output(request.out.value_or(alone ? records.front().folder / store::kReportFile : Path("comparison.html")));
  report::Page page;
  if (alone) {
    page = report_one(request, records.front(), file);
    records.front() = report::Record::read(records.front().folder);
  }
  for (report::Record& record : records) {
    const bool has_classes = record.score.metrics.empty() || record.score["accuracy"];
    if (request.split && (has_classes || !alone)) score_anew(request, result.metric, record);
    if (request.metric && !record.score.metrics.contains(result.metric))
      warn(fmt::format("{} has no {}{}", record.folder.string(), result.metric,
                       request.split ? "" : " stored; --split val scores it anew"));
  }
  result.report = file.path();
  result.groups = report::compare(records, result.metric);
  result.differences = report::test_differences(records, result.groups);
  if (!alone) {
    page = report::comparison_page(records, result.metric, result.groups, result.differences);
    file.write({page.html});
  }
  if (const Path pooled = request.runs.front() / store::kPredictionsFile;
      request.charts && request.runs.size() == 1 && !alone && records.front().score["accuracy"] && fs::exists(pooled)) {
    const eval::Predictions predictions =
        eval::read_predictions(pooled, records.front().score.metrics.contains("mean_average_precision"));
    std::ranges::move(report::curve_charts(report::describe_curves(predictions)), std::back_inserter(page.charts));
  }
  if (request.charts) result.charts = write_charts(*request.charts, page);
  return result;
}

}  // namespace flashcaps::api
