#include "store/classifier.h"

#include <ATen/ATen.h>

#include "base/errors.h"
#include "io/output.h"
#include "store/run_folder.h"

namespace flashcaps::store {

Classifier Classifier::from_file(io::TensorFile file, at::Device device, bool with_weights) {
  const auto field = [&](const std::string& key) {
    if (!file.metadata.contains(key)) throw Error("its metadata has no {}", key);
    return file.metadata.at(key);
  };
  const models::Family& family = models::family_named(field("model"));
  const data::Preprocessing preprocessing = Json::parse(field("preprocessing"));
  const std::vector<double>& range = preprocessing.range;
  const auto [shorter, longer] = std::minmax(preprocessing.height, preprocessing.width);
  if (shorter < models::kSmallestSide || longer > 99'999 || preprocessing.channels < 1 ||
      preprocessing.channels > 99'999 || !(range.empty() || (range.size() == 2 && range[0] < range[1]))) {
    throw Error("its input is impossible");
  }
  Classifier classifier(family, family.schema.stored(Json::parse(field("settings"))),
                        tasks::Task::of(Json::parse(field("classes")), file.metadata["several_labels"] == "true"),
                        preprocessing);
  if (!classifier.task->is_supervised() && !family.learns_without_labels) throw Error("it has no classes");
  classifier.reading = Json::parse(field("reading"));
  classifier.reading.axes = config::parse_layout_hints({{"axes", classifier.reading.axes}}).axes;
  classifier.step = Json::parse(field("step"));
  classifier.provenance = Provenance::take_from(file);
  classifier.calibration = Calibration::take_from(file, device);
  if (classifier.calibration)
    classifier.calibration->require_fit(std::ssize(classifier.classes()), classifier.task->has_several_labels());
  classifier.learnt_deep_images = !range.empty() || file.metadata["deep_images"] == "true";
  if (file.metadata.contains("transferred")) {
    const Json layers = Json::parse(field("transferred"));
    classifier.transferred = {layers.at("loaded"), layers.at("left"), layers.at("new")};
  }
  if (with_weights) classifier.model->parameters.load(file.tensors, device);
  return classifier;
}

Classifier::Classifier(const models::Family& family, config::ModelOptions options,
                       std::shared_ptr<const tasks::Task> task, data::Preprocessing preprocessing)
    : family(&family), options(std::move(options)), task(std::move(task)), preprocessing(std::move(preprocessing)) {
  const data::Preprocessing& input = this->preprocessing;
  model = family.build(
      {input.channels, {input.height, input.width}, std::ssize(classes()), this->task->has_several_labels()},
      this->options);
}

Classifier Classifier::load(const io::Path& path, at::Device device) {
  if (std::filesystem::exists(path / kFoldsFile))
    throw Error("{} has a model for each fold; name one, such as {}", path.string(), folder_of_fold(path, 1).string());
  const io::Path name = std::filesystem::is_directory(path) ? path / kBestModelFile : path;
  return parse(io::map_file(name), name, device);
}

Classifier Classifier::parse(const io::Bytes& contents, const std::string& name, at::Device device) {
  const io::TensorFile file = io::parse_tensors(contents, name);
  require_stamp(name, file, "model", kModelFormat);
  try {
    return from_file(file, device);
  } catch (const Error& error) {
    throw Error("{} is damaged, or from a newer flashcaps: {}", name, error.what());
  } catch (const Json::exception&) {
    throw Error("{} is damaged: its metadata is malformed", name);
  }
}

io::TensorFile Classifier::to_file(const nn::NamedTensors& weights, int64_t steps_taken) const {
  io::TensorFile file{weights, file_stamp("model", kModelFormat)};
  file.metadata.insert({{"model", family->schema.name},
                        {"settings", to_text(settings())},
                        {"classes", to_text(classes())},
                        {"preprocessing", to_text(preprocessing)},
                        {"score_kind", model->score_kind()},
                        {"reading", to_text(reading)},
                        {"deep_images", to_text(learnt_deep_images)},
                        {"step", std::to_string(steps_taken)}});
  if (task->has_several_labels()) file.metadata["several_labels"] = "true";
  if (transferred) file.metadata["transferred"] = to_text(*transferred);
  provenance.add_to(file);
  if (calibration) calibration->add_to(file);
  return file;
}

void require_room_for_model(const io::Path& path) {
  const auto is_model = [](const io::Path& file) {
    return io::read_safetensors(file).metadata["flashcaps"] == "model";
  };
  io::require_replaceable(path, {"a model", is_model});
}

void Classifier::save(const io::Path& path) const {
  require_room_for_model(path);
  io::make_folder(io::folder_of(path));
  io::write_safetensors(path, to_file(model->parameters.tensors(), step));
}

Verdict Classifier::judge(const at::Tensor& features) const {
  Verdict verdict{model->from_features(features, nn::Mode::kPredict)};
  const at::Tensor& scores = verdict.output.scores;
  verdict.ranking = scores;
  verdict.predicted = task->decide(scores);
  if (!calibration) return verdict;
  const at::Tensor directions = nn::unit_vectors(model->summary(features));
  const at::Tensor own_logits = Calibration::logits_of(verdict.output);
  verdict.unknown = calibration->distance(directions) > calibration->farthest;
  if (task->has_several_labels()) {
    verdict.ranking = calibration->label_logits(own_logits);
    verdict.probabilities = verdict.ranking.sigmoid();
    verdict.predicted = verdict.probabilities >= calibration->thresholds;
    return verdict;
  }
  const at::Tensor logits = calibration->logits(own_logits, calibration->second_opinion(directions));
  verdict.ranking = logits.to(at::kDouble).log_softmax(1).to(at::kFloat);
  verdict.probabilities = logits.softmax(1);
  if (calibration->thresholds.defined()) {
    // The class without a threshold has one above 1, and takes what the other leaves.
    const at::Tensor passes = verdict.probabilities >= calibration->thresholds;
    verdict.predicted = (2 * passes.to(at::kFloat) + (calibration->thresholds > 1)).argmax(1);
  }
  return verdict;
}

data::LoadOptions Classifier::load_options(const Json& settings, bool strict) const {
  const data::Preprocessing& input = preprocessing;
  return {input.geometry(),
          {.given = config::parse_layout_hints(settings),
           .remembered = reading,
           .model_channels = input.channels,
           .model_classes = classes(),
           .keeps_emnist_turned = !provenance.has_fingerprints()},
          strict};
}

std::map<std::string, std::string> file_stamp(const std::string& content, int version) {
  return {{"flashcaps", content}, {"format_version", std::to_string(version)}};
}

void require_stamp(const io::Path& path, const io::TensorFile& file, const std::string& content, int newest) {
  const auto field = [&](const char* key) { return file.metadata.contains(key) ? file.metadata.at(key) : ""; };
  if (field("flashcaps") != content)
    throw Error("{} is a safetensors file, but not a flashcaps {}", path.string(), content);
  io::require_format_version(path, Json::parse(field("format_version"), nullptr, false), newest);
}

}  // namespace flashcaps::store
