#include "train/classifier.h"

#include <ATen/ATen.h>

#include "base/errors.h"
#include "train/run_folder.h"

namespace flashcaps::train {
namespace {

Classifier from_file(const io::TensorFile& file, at::Device device) {
  const auto field = [&](const std::string& key) {
    if (!file.metadata.contains(key)) throw Error("its metadata has no {}", key);
    return file.metadata.at(key);
  };
  const models::Family& family = models::family_named(field("model"));
  Settings settings(family.settings);
  settings.set_all(Json::parse(field("settings")));
  const data::Preprocessing preprocessing = Json::parse(field("preprocessing"));
  const auto [shorter, longer] = std::minmax(preprocessing.height, preprocessing.width);
  if (shorter < family.smallest_side || longer > 99'999 || preprocessing.channels < 1 ||
      preprocessing.channels > 99'999) {
    throw Error("its input size is impossible");
  }
  Classifier classifier(family, settings.values(), Json::parse(field("classes")), preprocessing);
  classifier.provenance = Json::parse(field("provenance"));
  classifier.model->parameters.load(file.tensors, device);
  return classifier;
}

}  // namespace

Classifier::Classifier(const models::Family& family, const Json& settings, std::vector<std::string> classes,
                       data::Preprocessing preprocessing)
    : family(&family), settings(family.settings), classes(std::move(classes)), preprocessing(std::move(preprocessing)) {
  for (const Setting& setting : family.settings) this->settings.set(setting.name, settings.at(setting.name));
  const data::Preprocessing& input = this->preprocessing;
  model = family.build({input.channels, {input.height, input.width}, std::ssize(this->classes)}, this->settings);
}

Classifier Classifier::load(const io::Path& path, at::Device device) {
  const io::Path name = std::filesystem::is_directory(path) ? path / kBestModelFile : path;
  const io::TensorFile file = io::read_safetensors(name);
  require_stamp(name, file, "model", kModelFormat);
  try {
    return from_file(file, device);
  } catch (const Error& error) {
    throw Error("{} is damaged, or from a newer flashcaps: {}", name.string(), error.what());
  } catch (const Json::exception&) {
    throw Error("{} is damaged: its metadata is malformed", name.string());
  }
}

io::TensorFile Classifier::to_file(const nn::NamedTensors& weights, int64_t step) const {
  Provenance saved = provenance;
  saved.step = step;
  io::TensorFile file{weights, file_stamp("model", kModelFormat)};
  file.metadata.insert({{"model", family->name},
                        {"settings", to_text(settings.values())},
                        {"classes", to_text(classes)},
                        {"preprocessing", to_text(preprocessing)},
                        {"score_kind", family->score_kind},
                        {"provenance", to_text(saved)}});
  return file;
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

}  // namespace flashcaps::train
