#include "api/api.h"
#include "data/copies.h"
#include "train/compute.h"
#include "train/config.h"
#include "train/plan.h"
#include "train/run_folder.h"

namespace flashcaps::api {
namespace {

constexpr size_t kMostShapes = 10;

Json inspect_model(const Path& path) {
  const auto classifier = train::Classifier::load(path, at::kCPU);
  return {{"model", classifier.family->name},
          {"parameters", static_cast<int64_t>(classifier.model->parameters.count())},
          {"classes", classifier.classes},
          {"preprocessing", classifier.preprocessing},
          {"score_kind", classifier.model->score_kind()},
          {"steps", classifier.step},
          {"settings", classifier.settings.values()}};
}

// {"HxWxC": images} for the commonest shapes, and "other" for the rest.
Json shape_counts(const data::Dataset& dataset) {
  std::map<std::array<int, 3>, int64_t> counts;
  for (const auto& [name, split] : dataset.splits) {
    for (const data::Sample& sample : split.samples)
      ++counts[{sample.facts().height, sample.facts().width, sample.facts().channels}];
  }
  std::vector<std::pair<std::array<int, 3>, int64_t>> ranked(counts.begin(), counts.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& count) { return count.second; });
  Json shapes = Json::object();
  for (const auto& [shape, count] : ranked) {
    const std::string key =
        shapes.size() < kMostShapes ? fmt::format("{}x{}x{}", shape[0], shape[1], shape[2]) : "other";
    shapes[key] = shapes.value(key, int64_t{0}) + count;
  }
  return shapes;
}

// Each set of copies that reaches into two splits.
Json duplicates(const data::Dataset& dataset) {
  if (dataset.splits.size() == 1) return Json::array();
  const std::vector<int64_t> copy_sets = data::copy_sets(dataset.identities());
  std::vector<std::tuple<int64_t, std::string_view, const data::Sample*>> images;
  for (const auto& [name, split] : dataset.splits) {
    for (const data::Sample& sample : split.samples) images.emplace_back(copy_sets[sample.number], name, &sample);
  }
  std::ranges::sort(images);
  Json sets = Json::array();
  for (auto first = images.begin(), end = first; first != images.end(); first = end) {
    end =
        std::find_if(first, images.end(), [&](const auto& image) { return std::get<0>(image) != std::get<0>(*first); });
    if (std::get<1>(*first) == std::get<1>(*(end - 1))) continue;
    Json& set = sets.emplace_back();
    for (const auto& [copy_set, split, sample] : std::ranges::subrange(first, end))
      set.push_back({{"path", dataset.name_of(*sample)}, {"split", split}});
  }
  return sets;
}

Json inspect_data(const InspectRequest& request) {
  // As `train` would load it, so that one fills the cache for the other.
  data::LoadOptions options = train::load_options(train::resolve_settings({}));
  options.reading.given = data::parse_reading(request.reading.settings);
  options.strict = request.reading.strict;
  const data::Dataset dataset = data::load_dataset(request.path, options);
  Json summary{{"layout", dataset.layout}, {"classes", dataset.classes}};
  double low = INFINITY;
  double high = -INFINITY;
  for (const char* name : {"train", "val", "test"}) {
    if (!dataset.splits.contains(name)) continue;
    std::vector<int64_t> counts(dataset.classes.size());
    for (const data::Sample& sample : dataset.splits.at(name).samples) {
      ++counts[sample.label];
      low = std::min<double>(low, sample.facts().values.all.low);
      high = std::max<double>(high, sample.facts().values.all.high);
    }
    summary["splits"][name] = dataset.splits.at(name).size();
    summary["class_counts"][name] = counts;
  }
  summary["shapes"] = shape_counts(dataset);
  summary["value_range"] = {low, high};
  summary["groups"] = dataset.groups.size();
  summary["groups_inferred_from"] = dataset.groups_inferred_from.empty() ? Json() : Json(dataset.groups_inferred_from);
  summary["groups_in_two_splits"] = dataset.straddling_groups();
  summary["unreadable"] = Json::array();
  for (const auto& [name, reason, role] : dataset.unreadable)
    summary["unreadable"].push_back({{"path", name}, {"reason", reason}});
  summary["duplicates"] = duplicates(dataset);
  return summary;
}

}  // namespace

Json inspect(const InspectRequest& request) {
  train::start_compute("cpu", request.threads);
  const Path path = request.path;
  const bool is_model = path.extension() == ".safetensors" || std::filesystem::exists(path / train::kBestModelFile);
  return is_model ? inspect_model(path) : inspect_data(request);
}

}  // namespace flashcaps::api
