#include "store/published.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <regex>

namespace flashcaps::store {
namespace {

// Nothing if the config names no architecture.
std::optional<config::ModelOptions> options_of(const std::string& name, const Json& config) {
  const std::string architecture = config.value("architecture", config.value("model_type", ""));
  if (architecture.empty()) return std::nullopt;
  for (const models::BackboneKind& backbone : models::backbones()) {
    config::ModelOptions options{.backbone = backbone.name, .resnet_stem = config::ResnetStem::kImagenet};
    if (backbone.recognise == nullptr || !backbone.recognise(config, options)) continue;
    // Through the options' own parsers, which check the ranges.
    config::Options checked;
    config::assign(checked, config::to_json({options}, backbone.keys), backbone.keys);
    return options;
  }
  throw Error(
      "{} is a {:?} of a kind that flashcaps does not have; it takes DINOv2, and timm's ConvNeXts, MobileNetV3s, "
      "ResNets and Inception-v3",
      name, architecture);
}

bool is_resnet18(const io::TensorFile& file) {
  return file.tensors.contains("layer4.1.conv2.weight") && !file.tensors.contains("layer3.2.conv1.weight");
}

// timm keeps it in config.json, and `transformers` in a file of its own.
void take_preprocessing(const Json& config, const Json& processor, Weights& weights) {
  const Json timm = config.value("pretrained_cfg", Json::object());
  const auto three = [&](const char* of_timm, const char* of_processor, const std::array<double, 3>& imagenets) {
    return at::tensor(timm.value(of_timm, processor.value(of_processor, imagenets)));
  };
  weights.tensors[models::kInputMean] = three("mean", "image_mean", {0.485, 0.456, 0.406});
  weights.tensors[models::kInputStd] = three("std", "image_std", {0.229, 0.224, 0.225});
  const Json crop = processor.value("crop_size", Json::object());
  const auto size = timm.value("input_size", std::array{3, crop.value("height", 224), crop.value("width", 224)});
  io::require_image_shape(weights.name, size[1], size[2], size[0]);
  weights.input = {{size[0], size[1], size[2], "stretch"}};
}

void take_tensors(const io::TensorFile& file, const config::ModelOptions& options, Weights& weights) {
  const auto refuse = [&](const std::string& why) {
    return Error("{} holds neither a flashcaps model nor the {} that it seems to be: {}", weights.name,
                 options.backbone, why);
  };
  nn::Parameters declared;
  const std::string group =
      models::make_backbone(declared, {weights.input.channels, weights.input.geometry().size}, options)->group + ".";
  std::map<std::string, std::vector<int64_t>> missing;
  for (const nn::Parameter& parameter : declared.all()) missing[parameter.name] = parameter.shape;

  auto renames = find_named("backbone", options.backbone, models::backbones()).renames;
  renames.insert(renames.end(),
                 {{R"(\.bn(\d)\.)", ".conv$1.norm."}, {"running_mean$", "mean"}, {"running_var$", "variance"}});
  std::vector<std::regex> patterns(renames.size());
  std::ranges::transform(renames, patterns.begin(), [](const auto& rename) { return std::regex(rename.first); });
  for (const auto& [theirs, tensor] : file.tensors) {
    if (theirs.ends_with("num_batches_tracked")) continue;
    std::string ours = theirs.substr(0, 200);
    for (size_t at = 0; at < patterns.size(); ++at)
      ours = std::regex_replace(ours, patterns[at], renames[at].second, std::regex_constants::format_first_only);
    weights.tensors[ours] = tensor;
    if (!ours.starts_with(group)) continue;
    const auto expected = missing.extract(ours);
    if (expected.empty()) throw refuse(fmt::format("it has a tensor {:?}", theirs));
    if (tensor.sizes() != expected.mapped())
      throw refuse(fmt::format("{} has the shape {}, expected {}", theirs, tensor.sizes().vec(), expected.mapped()));
  }
  if (!missing.empty()) throw refuse(fmt::format("it has nothing for {}", missing.begin()->first));
}

template <class Work>
auto or_malformed(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const Json::exception& error) {
    throw Error("the config.json of {} is malformed: {}", name, error.what());
  }
}

}  // namespace

const PublishedKind& published_kind(const std::string& name) {
  using enum config::Key;
  static const PublishedKind resnet18{.head = {{grid, 1}, {decoder, false}, {pyramid, true}, {pooling, "rms"}},
                                      .training = {{freeze, true}, {batch_size, 32}, {transfer_rate, 0.02}}};
  // A few validation images would choose by accuracy at random.
  static const PublishedKind others{.head = {{grid, 1},
                                             {decoder, false},
                                             {head, "depths"},
                                             {depths, 4},
                                             {backbone_precision, "auto"},
                                             {attention, "none"},
                                             {class_dims, 8},
                                             {iterations, 2}},
                                    .training = {{freeze, true},
                                                 {batch_size, 32},
                                                 {transfer_rate, 0.1},
                                                 {views, 1},
                                                 {shift, 0.1},
                                                 {best_metric, "loss"},
                                                 {cross_fit, true}}};
  return name == "resnet18" ? resnet18 : others;
}

void require_known_architecture(const std::string& name, const ReadBeside& read) {
  or_malformed(name, [&] { return options_of(name, read("config.json")); });
}

Weights from_published_file(const std::string& name, const io::TensorFile& file, const ReadBeside& read) {
  Weights weights{.name = name, .preset = kPresetOfBackbones, .is_pretrained = true};
  const config::ModelOptions options = or_malformed(name, [&] {
    // The ResNet-18 is known by its tensors alone.
    const Json config = is_resnet18(file) ? Json{{"architecture", "resnet18"}} : read("config.json");
    const std::optional<config::ModelOptions> found = options_of(name, config);
    if (!found)
      throw Error(
          "{} holds neither a flashcaps model nor a ResNet-18 of timm's, and any other network needs its config.json "
          "beside it",
          name);
    take_preprocessing(config, config.contains("architecture") ? Json::object() : read("preprocessor_config.json"),
                       weights);
    return is_resnet18(file)
               ? config::ModelOptions{.backbone = "resnet18", .resnet_stem = config::ResnetStem::kImagenet}
               : *found;
  });
  take_tensors(file, options, weights);
  weights.learnt_by = options.backbone == "resnet18" ? "resnet18" : kPresetOfBackbones;
  const PublishedKind& kind = published_kind(options.backbone);
  weights.defaults = {{config::Key::backbone, options.backbone}};
  for (const config::Values& values :
       {kind.training, kind.head, config::values_of({options}, models::preset_named(weights.learnt_by).keys)})
    weights.defaults.insert(values.begin(), values.end());
  return weights;
}

}  // namespace flashcaps::store
