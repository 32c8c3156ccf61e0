#include "store/classifier.h"

#include <ATen/ATen.h>

#include "base/errors.h"
#include "base/host.h"
#include "io/output.h"
#include "store/run_folder.h"

namespace flashcaps::store {
namespace {

// Formats 1 and 2 did not say. A published ResNet-18 is the only one that names ImageNet's stem by default.
bool seems_pretrained(const Classifier& classifier) {
  const config::ModelOptions& options = classifier.options;
  if (classifier.preset->name != "attention-capsnet") return false;
  if (options.backbone == "resnet18") return options.resnet_stem == config::ResnetStem::kImagenet;
  return classifier.transferred && find_named("backbone", options.backbone, models::backbones()).recognise != nullptr;
}

}  // namespace

Classifier Classifier::from_file(io::TensorFile file, at::Device device, bool with_weights) {
  const auto field = [&](const std::string& key) {
    if (!file.metadata.contains(key)) throw Error("its metadata has no {}", key);
    return file.metadata.at(key);
  };
  const models::Preset& preset = models::preset_named(field("model"));
  const data::Preprocessing preprocessing = Json::parse(field("preprocessing"));
  const std::vector<double>& range = preprocessing.range;
  const auto [shorter, longer] =
      std::minmax(preprocessing.takes_signals() ? preprocessing.width : preprocessing.height, preprocessing.width);
  if (shorter < models::kSmallestSide || longer > 99'999 || preprocessing.channels < 1 ||
      preprocessing.channels > 99'999 || !(range.empty() || (range.size() == 2 && range[0] < range[1]))) {
    throw Error("its input is impossible");
  }
  const tasks::TaskKind& kind = tasks::task_named(file.metadata.contains("task")              ? field("task")
                                                  : file.metadata["several_labels"] == "true" ? "labels"
                                                                                              : "label");
  Classifier classifier(preset, stored_options(Json::parse(field("settings")), preset),
                        tasks::make_task(kind, Json::parse(field("classes"))), preprocessing);
  if (classifier.classes().empty() && !preset.learns_without_labels) throw Error("it has no classes");
  classifier.reading = Json::parse(field("reading"));
  classifier.reading.axes = config::parse_layout_hints({{"axes", classifier.reading.axes}}).axes;
  classifier.step = Json::parse(field("step"));
  classifier.provenance = Provenance::take_from(file, classifier.task->logits_per_image());
  classifier.calibration = tasks::Calibration::take_from(file, device);
  if (classifier.calibration)
    classifier.calibration->require_fit(std::ssize(classifier.classes()), !kind.classes_compete);
  classifier.learnt_deep_images = !range.empty() || file.metadata["deep_images"] == "true";
  if (file.metadata.contains("transferred")) {
    const Json layers = Json::parse(field("transferred"));
    classifier.transferred = {layers.at("loaded"), layers.at("left"), layers.at("new")};
  }
  if (file.metadata.contains("transfer_rates")) {
    const Json rates = Json::parse(field("transfer_rates"));
    classifier.transfer_rates = {rates.at("backbone"), rates.at("head")};
  }
  if (file.metadata.contains("learning_curve")) Json::parse(field("learning_curve")).get_to(classifier.learning_curve);
  classifier.has_pretrained_backbone =
      file.metadata.contains("pretrained") ? file.metadata["pretrained"] == "true" : seems_pretrained(classifier);
  if (with_weights) classifier.model->parameters.load(file.tensors, device);
  return classifier;
}

Classifier::Classifier(const models::Preset& preset, config::ModelOptions options,
                       std::shared_ptr<const tasks::Task> task, data::Preprocessing preprocessing, Lineage lineage)
    : Lineage(std::move(lineage)),
      preset(&preset),
      options(std::move(options)),
      task(std::move(task)),
      preprocessing(std::move(preprocessing)) {
  const models::DataShape input{this->preprocessing.channels, this->preprocessing.geometry().size};
  model = std::make_shared<models::Model>(preset, input, *this->task, this->options);
}

io::Path model_file_of(const io::Path& path) {
  if (std::filesystem::exists(path / kFoldsFile))
    throw Error("{} has a model for each fold; name one, such as {}", path.string(), folder_of_fold(path, 1).string());
  return std::filesystem::is_directory(path) ? path / kBestModelFile : path;
}

Classifier Classifier::load(const io::Path& path, at::Device device) {
  const io::Path name = model_file_of(path);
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
  require_one_model("a model file");
  io::TensorFile file{weights, file_stamp("model", kModelFormat)};
  file.metadata.insert({{"model", preset->name},
                        {"settings", to_text(settings())},
                        {"classes", to_text(classes())},
                        {"preprocessing", to_text(preprocessing)},
                        {"score_kind", model->head->score_kind},
                        {"reading", to_text(reading)},
                        {"deep_images", to_text(learnt_deep_images)},
                        {"pretrained", to_text(has_pretrained_backbone)},
                        {"step", std::to_string(steps_taken)}});
  if (task->kind.is_measured) file.metadata["task"] = task->kind.name;
  if (!task->kind.classes_compete) file.metadata["several_labels"] = "true";
  if (transferred) file.metadata["transferred"] = to_text(*transferred);
  if (transfer_rates) file.metadata["transfer_rates"] = to_text(*transfer_rates);
  if (!learning_curve.empty()) file.metadata["learning_curve"] = to_text(learning_curve);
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

at::Tensor Classifier::decide(const at::Tensor& scores, const at::Tensor& probabilities) const {
  return calibration && has_thresholds()
             ? task->decide_by_thresholds(probabilities >= calibration->thresholds, *calibration)
             : task->decide(scores);
}

Verdict Classifier::judge(const at::Tensor& features, const at::Tensor& texture, const at::Tensor& logits) const {
  if (!folds.empty()) return judge_by_folds(features, texture);
  models::Output output = model->from_features(features, nn::Mode::kPredict);
  if (logits.defined()) output.scores = task->scores_of(output.logits = logits);
  if (task->kind.is_measured) return {{}, output};
  if (!calibration) return {{output.scores, task->decide(output.scores)}, output};
  const tasks::Examples examples{output.own_logits(), model->direction(features), {}, texture};
  Verdict verdict{task->calibrated(*calibration, examples), output};
  verdict.predicted = decide(output.scores, verdict.probabilities);
  if (texture.defined()) verdict.unknown = calibration->is_unknown(examples);
  return verdict;
}

Verdict Classifier::judge_windows(const at::Tensor& features) const {
  std::vector<at::Tensor> scores, passes;
  for (const at::Tensor& window : model->windows_of(features)) {
    const Verdict verdict = judge(window);
    scores.push_back(verdict.output.scores);
    if (calibration && has_thresholds()) passes.push_back(verdict.probabilities >= calibration->thresholds);
  }
  const at::Tensor best = at::stack(scores).amax(0);
  return {
      {.predicted = calibration && has_thresholds() ? task->decide_by_thresholds(at::stack(passes).any(0), *calibration)
                                                    : task->decide(best)},
      {best}};
}

std::vector<std::pair<std::string, double>> Classifier::thresholds() const {
  std::vector<std::pair<std::string, double>> named;
  for (int64_t label = 0; calibration && has_thresholds() && label < std::ssize(classes()); ++label) {
    const auto threshold = calibration->thresholds[label].item<double>();
    if (threshold != tasks::Calibration::kNoThreshold) named.emplace_back(classes()[label], threshold);
  }
  return named;
}

data::LoadOptions Classifier::load_options(const Json& settings, bool strict) const {
  const data::Preprocessing& input = preprocessing;
  const std::string asked = config::parse_layout_hints(settings).task;
  if (!asked.empty() && asked != task->kind.name && (task->kind.is_measured || tasks::task_named(asked).is_measured))
    throw UsageError("the model has not learnt {}, so its data cannot be read for that task", asked);
  return {input.geometry(),
          {.given = config::parse_layout_hints(settings),
           .remembered = reading,
           .model_channels = input.channels,
           .model_classes = classes(),
           .expects = input.takes_signals() ? data::Expected::kSignals : data::Expected::kImages,
           .keeps_emnist_turned = !provenance.has_fingerprints()},
          strict};
}

void Classifier::lend_patterns(data::ReadOptions& to) const {
  to.remembered.label_pattern = reading.label_pattern;
  to.remembered.group_pattern = reading.group_pattern;
  to.remembered.rate = reading.rate;
  if (preprocessing.takes_signals())
    std::tie(to.remembered.axes, to.model_channels) = std::pair(reading.axes, preprocessing.channels);
  if (!reading.label_pattern.empty()) to.model_classes = classes();
}

// Earlier versions read data more literally. If no reading fits, the newest says why.
data::Dataset Classifier::reopen_data(const std::string& data, data::LoadOptions asked) const {
  asked.geometry = preprocessing.geometry();
  asked.reading.expects = preprocessing.takes_signals() ? data::Expected::kSignals : data::Expected::kImages;
  lend_patterns(asked.reading);
  asked.reading.model_classes = classes();
  if (task->kind.is_measured) asked.reading.remembered = reading;
  asked.reading.keeps_emnist_turned = !provenance.has_fingerprints();
  const auto load = [&](int literalness) {
    asked.reading.repeats_a_run = literalness > 0;
    asked.reading.takes_every_folder = literalness > 1;
    data::Dataset dataset = data::load_dataset(data, asked);
    dataset.adopt_classes(classes());
    return dataset;
  };
  for (const int literalness : {0, 1, 2}) {
    const Silence of_readings_that_may_not_fit(true);
    try {
      data::Dataset dataset = load(literalness);
      const data::Split* split = dataset.training_split();
      if (split != nullptr && provenance.stored_partition(*split) &&
          (classes().empty() || classes() == dataset.classes))
        return dataset;
    } catch (const Error&) {
      continue;
    }
  }
  data::Dataset dataset = load(0);
  if (!classes().empty() && classes() != dataset.classes)
    throw Error("the data has changed since the run was saved: its classes differ");
  return dataset;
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
