#include "store/weights.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <regex>

#include "io/hub.h"
#include "io/shipped.h"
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

io::Path locate(const std::string& name) {
  if (name.starts_with(kHubPrefix)) return io::hub_weights(name.substr(kHubPrefix.size()));
  if (!fs::exists(name)) return shipped_file(name);
  if (!fs::is_directory(name)) return name;
  const io::Path hub_copy = io::Path(name) / "model.safetensors";
  return fs::exists(hub_copy) ? hub_copy : io::Path(name) / kBestModelFile;
}

Weights from_model_file(const io::Path& path) {
  const Classifier model = Classifier::load(path, at::kCPU);
  return {.family = model.family->schema.name,
          .options = model.options,
          .input = model.preprocessing,
          .classes = model.classes(),
          .tensors = model.model->parameters.tensors(),
          .provenance = model.provenance,
          .learnt_deep_images = model.learnt_deep_images};
}

Weights from_shipped_file(const io::Path& path, io::TensorFile file) {
  require_stamp(path, file, "weights", kWeightsFormat);
  try {
    return {
        .family = file.metadata["model"],
        .options = models::family_named(file.metadata["model"]).schema.stored(Json::parse(file.metadata["settings"])),
        .input = Json::parse(file.metadata["preprocessing"]),
        .tensors = std::move(file.tensors)};
  } catch (const Json::exception&) {
    throw Error("{} is damaged: its metadata is malformed", path.string());
  }
}

// "layer1.0.bn2.running_var" -> "resnet.layer1.0.conv2.norm.variance"
std::string our_name(std::string name) {
  static const std::vector<std::pair<std::regex, const char*>> rules{
      {std::regex(R"(bn(\d)\.)"), "conv$1.norm."},
      {std::regex(R"(downsample\.0\.)"), "downsample."},
      {std::regex(R"(downsample\.1\.)"), "downsample.norm."},
      {std::regex("running_mean$"), "mean"},
      {std::regex("running_var$"), "variance"}};
  for (const auto& [pattern, replacement] : rules) name = std::regex_replace(name, pattern, replacement);
  return name.starts_with("fc.") ? name : "resnet." + name;
}

// Part of another ResNet would fit too, and give poor features in silence. So the backbone must match exactly.
Weights from_timm_file(const std::string& name, const io::TensorFile& file) {
  Weights weights{.family = "resnet18",
                  .options = {.backbone = "resnet18", .resnet_stem = config::ResnetStem::kImagenet, .pyramid = true},
                  .suits =
                      [](config::Options& options) {
                        options.freeze = true;
                        options.transfer_rate = 0.02;
                        options.batch_size = 32;
                        options.grid = 1;
                        options.pooling = config::PoolingKind::kRms;
                        options.decoder = false;
                      },
                  .input = {{3, 224, 224, "stretch"}}};
  const auto refuse = [&](const std::string& why) {
    return Error("{} holds neither a flashcaps model nor a ResNet-18 of timm's: {}", name, why);
  };
  const Classifier resnet(models::family_named(weights.family), weights.options, {""}, weights.input);
  std::map<std::string, std::vector<int64_t>> missing;
  for (const nn::Parameter& parameter : resnet.model->parameters.all()) {
    if (parameter.name.starts_with("resnet.")) missing[parameter.name] = parameter.shape;
  }
  for (const auto& [theirs, tensor] : file.tensors) {
    if (theirs.ends_with("num_batches_tracked")) continue;
    const std::string ours = our_name(theirs);
    weights.tensors[ours] = tensor;
    if (ours.starts_with("fc.")) continue;
    const auto expected = missing.extract(ours);
    if (expected.empty()) throw refuse(fmt::format("it has a tensor {:?}", theirs));
    if (tensor.sizes() != expected.mapped())
      throw refuse(fmt::format("{} has the shape {}, expected {}", theirs, tensor.sizes().vec(), expected.mapped()));
  }
  if (!missing.empty()) throw refuse(fmt::format("it has nothing for {}", missing.begin()->first));
  weights.tensors[models::kInputMean] = at::tensor({0.485, 0.456, 0.406});
  weights.tensors[models::kInputStd] = at::tensor({0.229, 0.224, 0.225});
  return weights;
}

}  // namespace

// The extractor exists to start attention-capsnet.
std::string Weights::usual_model() const {
  const bool is_backbone = classes.empty() && !models::family_named(family).learns_without_labels;
  return family == "extractor" || is_backbone ? "attention-capsnet" : family;
}

config::Defaults Weights::defaults_for(const std::string& model) const {
  return [=, this](config::Options& suggested) {
    config::copy_options({options}, suggested, models::family_named(family).schema.keys);
    suggested.backbone = options.backbone;
    suggested.resize = input.resize;
    // Capsules take the second stage's output.
    if (family == "extractor" && model != family) suggested.stages = std::min<int64_t>(options.stages, 2);
    suits(suggested);
  };
}

Weights open_weights(const std::string& name) {
  const io::Path path = locate(name);
  const io::TensorFile file = io::read_safetensors(path);
  const auto stamp = file.metadata.find("flashcaps");
  Weights weights = stamp == file.metadata.end() ? from_timm_file(name, file)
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
