#include "api/api.h"
#include "train/classifier.h"
#include "train/run_folder.h"

namespace flashcaps::api {
namespace {

Json inspect_model(const Path& path) {
  const auto classifier = train::Classifier::load(path, at::kCPU);
  return {{"model", classifier.family->name},
          {"parameters", static_cast<int64_t>(classifier.model->parameters.count())},
          {"classes", classifier.classes},
          {"preprocessing", classifier.preprocessing},
          {"score_kind", classifier.family->score_kind},
          {"steps", classifier.provenance.step},
          {"settings", classifier.settings.values()}};
}

Json inspect_data(const Path& path) {
  const data::Dataset dataset = data::load_dataset(path);
  Json summary{{"layout", dataset.layout}, {"classes", dataset.classes}};
  for (const auto& [name, split] : dataset.splits) {
    summary["splits"][name] = split.size();
    summary["image_shapes"][name] = split.pixels.sizes().slice(1).vec();
    std::vector<int64_t> counts(dataset.classes.size());
    for (const int64_t label : split.labels) ++counts[label];
    summary["class_counts"][name] = counts;
  }
  return summary;
}

}  // namespace

Json inspect(const Path& path) {
  const bool is_model = path.extension() == ".safetensors" || std::filesystem::exists(path / train::kBestModelFile);
  return is_model ? inspect_model(path) : inspect_data(path);
}

}  // namespace flashcaps::api
