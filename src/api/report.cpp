#include <set>

#include "api/api.h"
#include "api/run_report.h"
#include "data/known.h"
#include "devices/compute.h"
#include "report/comparison.h"
#include "report/findings.h"
#include "report/page.h"
#include "store/run_folder.h"

namespace flashcaps::api {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostTrainingImages = 2000;

void report_one(const ReportRequest& request, const report::Record& record, const io::Output& page) {
  const std::string data = request.data.value_or(record.options.data.value_or(""));
  const bool has_data = request.data || data::is_known_data(data) || fs::exists(data);
  if (!has_data || !fs::exists(record.folder / store::kBestModelFile)) {
    warn(fmt::format("{}; {}", has_data ? "the run has no model yet" : data + " has gone, and --data names no other",
                     fs::exists(page.path()) ? "the page stays as it is" : "the page has only curves and settings"));
    if (!fs::exists(page.path())) page.write({report::run_page(record, nullptr)});
    return;
  }
  const at::Device device = devices::start_compute(request.compute.device, request.compute.threads);
  const auto best = store::Classifier::load(record.folder, device);
  data::LoadOptions options = best.load_options(Json::object(), false);
  if (!best.task->is_supervised()) options.labels = data::Labels::kOptional;
  const data::Dataset dataset = data::load_dataset(data, options);
  const eval::Selector selector(dataset, best.provenance);
  if (!selector.is_the_runs_data())
    throw Error("{} does not hold the images that {} was trained on", data, record.folder.string());
  write_run_report(record, best, dataset, images_to_report(dataset, selector, record.options),
                   request.compute.batch_size, device, page);
}

}  // namespace

io::Output page_output(const io::Path& path) {
  return {io::with_extension(path, "--out", ".html"), {"a report", report::is_page}};
}

eval::Selection images_to_report(const data::Dataset& dataset, const eval::Selector& selector,
                                 const config::Options& options) {
  const bool tests_on_fold = options.fold && dataset.role_of_folds() == data::Role::kTest;
  if (selector.can_score("test") && (tests_on_fold || !selector.can_score("val"))) return selector.to_score("test", 0);
  return selector.can_score("val") ? selector.to_score("val", 0) : selector.take("train", kMostTrainingImages);
}

void write_run_report(report::Record record, const store::Classifier& best, const data::Dataset& dataset,
                      const eval::Selection& shown, int64_t batch_size, at::Device device, const io::Output& page) {
  best.preprocessing.require_channels(dataset, shown.subsets.front());
  Json findings =
      report::examine({best, dataset, shown.subsets.front(),
                       best.task->is_supervised() ? eval::match_classes(dataset, shown.subsets, best.classes())
                                                  : std::vector<int64_t>(),
                       batch_size, device});
  findings.update(Json(eval::Caveats(shown)));
  record.score = {shown.split};
  if (findings.contains("scores")) record.score.accuracy = findings["scores"]["accuracy"];
  if (record.finished() && !report::has_score(record.folder)) report::write_score(record.folder, record.score);
  page.write({report::run_page(record, findings)});
}

ReportResult write_report(const ReportRequest& request) {
  std::vector<report::Record> records;
  std::set<Path> seen;
  for (const Path& run : request.runs) {
    report::Record record = report::Record::read(run);
    if (seen.insert(fs::canonical(run)).second) records.push_back(std::move(record));
  }
  const bool alone = records.size() == 1;
  if (request.data && !alone) throw UsageError("--data is for the page of one run; a comparison needs none");
  const io::Output page =
      page_output(request.out.value_or(alone ? records.front().folder / store::kReportFile : Path("comparison.html")));
  if (alone) {
    report_one(request, records.front(), page);
    records.front() = report::Record::read(records.front().folder);
  }
  const std::vector<report::RunGroup> groups = report::compare(records);
  if (!alone) page.write({report::comparison_page(records, groups)});
  return {page.path(), groups};
}

}  // namespace flashcaps::api
