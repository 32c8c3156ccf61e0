#include "api/api.h"
#include "data/as_table.h"
#include "devices/compute.h"
#include "store/run_folder.h"
#include "train/start.h"

namespace flashcaps::api {
namespace {

ModelSummary inspect_model(const Path& path) {
  const auto classifier = store::Classifier::load(path, at::kCPU);
  Json thresholds;
  for (const auto& [label, threshold] : classifier.thresholds()) thresholds[label] = threshold;
  return {classifier.preset->name,
          static_cast<int64_t>(classifier.model->parameters.count()),
          classifier.classes(),
          classifier.preprocessing,
          classifier.model->head->score_kind,
          classifier.step,
          classifier.settings(),
          thresholds};
}

auto shape_counts(const data::Dataset& dataset) {
  std::map<std::array<int, 3>, int64_t> counts;
  for (const auto& [name, split] : dataset.splits) {
    for (const data::Sample& sample : split.samples)
      ++counts[{sample.facts().height, sample.facts().width, sample.facts().channels}];
  }
  std::vector<std::pair<std::array<int, 3>, int64_t>> ranked(counts.begin(), counts.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& count) { return count.second; });
  return ranked;
}

std::vector<std::vector<DataSummary::Place>> duplicates(const data::Dataset& dataset) {
  if (dataset.splits.size() == 1) return {};
  const std::vector<int64_t>& copy_sets = dataset.copy_sets();
  std::vector<std::tuple<int64_t, std::string_view, const data::Sample*>> images;
  for (const auto& [name, split] : dataset.splits) {
    for (const data::Sample& sample : split.samples) images.emplace_back(copy_sets[sample.number], name, &sample);
  }
  std::ranges::sort(images);
  std::vector<std::vector<DataSummary::Place>> sets;
  for (auto first = images.begin(), end = first; first != images.end(); first = end) {
    end =
        std::find_if(first, images.end(), [&](const auto& image) { return std::get<0>(image) != std::get<0>(*first); });
    if (std::get<1>(*first) == std::get<1>(*(end - 1))) continue;
    auto& set = sets.emplace_back();
    for (const auto& [copy_set, split, sample] : std::ranges::subrange(first, end))
      set.push_back({dataset.name_of(*sample), std::string(split)});
  }
  return sets;
}

DataSummary inspect_data(const InspectRequest& request) {
  // As `train` would load it, so that one fills the cache for the other.
  data::LoadOptions options = train::reading_for(config::Asked(Json::object()), {});
  options.reading.given = config::parse_layout_hints(request.reading.settings);
  options.strict = request.reading.strict;
  options.reading.is_draft = request.table.has_value();
  if (request.table) options.labels = data::Labels::kMayBeAbsent;
  const data::Dataset dataset = data::load_dataset(request.path, options);
  if (request.table) data::write_as_table(dataset, *request.table);
  DataSummary summary{.reading = dataset.reading,
                      .examples = dataset.examples(),
                      .classes = dataset.classes,
                      .several_labels = dataset.has_several_labels(),
                      .task = tasks::task_for(dataset).name,
                      .shapes = shape_counts(dataset),
                      .groups = std::ssize(dataset.groups),
                      .groups_in_two_splits = dataset.straddling_groups(),
                      .duplicates = duplicates(dataset)};
  auto& [low, high] = summary.value_range;
  for (const char* name : {"train", "val", "test"}) {
    if (!dataset.splits.contains(name)) continue;
    for (const data::Sample& sample : dataset.splits.at(name).samples) {
      low = std::min<double>(low, sample.facts().values.all.low);
      high = std::max<double>(high, sample.facts().values.all.high);
    }
    summary.class_counts.emplace_back(name, data::class_counts(dataset, data::Subset::whole(dataset.splits.at(name))));
    summary.sizes.push_back(dataset.splits.at(name).size());
  }
  if (!dataset.groups_inferred_from.empty()) summary.groups_inferred_from = dataset.groups_inferred_from;
  for (const auto& [name, reason, role] : dataset.unreadable) summary.unreadable.push_back({name, reason});
  return summary;
}

}  // namespace

InspectResult inspect(const InspectRequest& request) {
  devices::start_compute("cpu", request.threads);
  const Path path = request.path;
  const bool is_model = path.extension() == ".safetensors" || std::filesystem::exists(path / store::kBestModelFile);
  if (is_model && request.table) throw UsageError("--table is for a data set, and {} is a model", request.path);
  if (request.table && std::filesystem::exists(*request.table))
    throw Error("{} exists, and may hold your corrections; name another file", request.table->string());
  if (is_model) return inspect_model(path);
  return inspect_data(request);
}

}  // namespace flashcaps::api
