#include "store/weights.h"

#include <ATen/ATen.h>

#include "base/hash.h"
#include "io/download.h"
#include "io/hub.h"
#include "io/shipped.h"
#include "store/published.h"
#include "store/run_folder.h"

namespace flashcaps::store {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHubPrefix = "hf-hub:";

io::Path shipped_file(const std::string& name) {
  const io::Path folder = io::shipped_folder("weights");
  std::vector<std::string> names;
  std::error_code none_shipped;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, none_shipped)) {
    if (entry.path().extension() != ".safetensors") continue;
    if (entry.path().stem() == name) return entry.path();
    names.push_back(entry.path().stem());
  }
  const bool could_be_name = name.find_first_of("/.") == std::string::npos;
  throw SystemError(ENOENT, "cannot read {}: No such file or directory{}", name,
                    could_be_name ? fmt::format(", and an {}", unknown_name("name of weights", name, names).what())
                                  : "; a model on Hugging Face is written hf-hub:OWNER/NAME");
}

ReadBeside reader_of_hub(const std::string& repository) {
  return [=](const char* file) {
    try {
      return io::read_json_object(io::hub_file(repository, file));
    } catch (const io::NotOnServer&) {
      return Json::object();
    }
  };
}

ReadBeside reader_beside(const io::Path& weights) {
  return [=](const char* file) {
    const io::Path path = weights.parent_path() / file;
    return fs::exists(path) ? io::read_json_object(path) : Json::object();
  };
}

io::Path locate(const std::string& name) {
  if (name.starts_with(kHubPrefix)) {
    const std::string repository = name.substr(kHubPrefix.size());
    if (!io::cached_hub_file(repository, io::kHubWeights)) require_known_architecture(name, reader_of_hub(repository));
    return io::hub_file(repository, io::kHubWeights);
  }
  if (!fs::exists(name)) return shipped_file(name);
  if (!fs::is_directory(name)) return name;
  const io::Path hub_copy = io::Path(name) / io::kHubWeights;
  return fs::exists(hub_copy) ? hub_copy : io::Path(name) / kBestModelFile;
}

// Those of one of our own networks. The extractor exists to start attention-capsnet.
Weights weights_of(const models::Preset& preset, const config::ModelOptions& options, const data::Preprocessing& input,
                   bool has_head) {
  Weights weights{.preset = has_head && preset.name != "extractor" ? preset.name : kPresetOfBackbones,
                  .defaults = config::values_of({options}, preset.keys),
                  .input = input,
                  .learnt_by = preset.name};
  const std::string backbone = options.form == config::InfomaxForm::kPaper ? "cnn" : options.backbone;
  weights.defaults.insert({{config::Key::backbone, backbone}, {config::Key::resize, input.resize}});
  return weights;
}

Weights from_model_file(const io::Path& path) {
  const auto model = std::make_shared<const Classifier>(Classifier::load(path, at::kCPU));
  Weights weights = weights_of(*model->preset, model->options, model->preprocessing, true);
  weights.tensors = model->model->parameters.tensors();
  weights.is_pretrained = model->has_pretrained_backbone;
  weights.model = model;
  if (weights.is_pretrained && !model->preprocessing.takes_signals()) {
    for (const auto& [key, value] : published_kind(model->options.backbone).training) weights.defaults[key] = value;
  }
  return weights;
}

Weights from_shipped_file(const io::Path& path, io::TensorFile file) {
  require_stamp(path, file, "weights", kWeightsFormat);
  try {
    const models::Preset& preset = models::preset_named(file.metadata["model"]);
    Weights weights = weights_of(preset, stored_options(Json::parse(file.metadata["settings"]), preset),
                                 Json::parse(file.metadata["preprocessing"]), false);
    weights.tensors = std::move(file.tensors);
    return weights;
  } catch (const Json::exception&) {
    throw Error("{} is damaged: its metadata is malformed", path.string());
  }
}

}  // namespace

uint64_t Weights::digest() const {
  uint64_t digest = 0;
  for (const auto& [tensor_name, tensor] : tensors) {
    const at::Tensor dense = tensor.contiguous();
    digest = hash_bytes(bytes_of(dense.const_data_ptr<float>(), dense.numel()), digest);
  }
  return digest;
}

Weights open_weights(const std::string& name) {
  const io::Path path = locate(name);
  const io::TensorFile file = io::read_safetensors(path);
  const auto stamp = file.metadata.find("flashcaps");
  const ReadBeside read =
      name.starts_with(kHubPrefix) ? reader_of_hub(name.substr(kHubPrefix.size())) : reader_beside(path);
  Weights weights = stamp == file.metadata.end() ? from_published_file(name, file, read)
                    : stamp->second == "weights" ? from_shipped_file(path, file)
                                                 : from_model_file(path);
  weights.name = fs::exists(name) ? fs::absolute(name).lexically_normal().string() : name;
  for (auto& [tensor_name, tensor] : weights.tensors) {
    tensor = tensor.to(at::kFloat, false, true);
    if (!tensor.isfinite().all().item<bool>()) throw Error("{} has NaN or infinite values in {}", name, tensor_name);
  }
  return weights;
}

}  // namespace flashcaps::store
