#include "train/transfer.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

namespace flashcaps::train {
namespace {

constexpr std::string_view kNorm = ".norm";

std::string layer_of(const std::string& tensor) {
  const std::string owner = tensor.substr(0, tensor.rfind('.'));
  return owner.ends_with(kNorm) ? owner.substr(0, owner.size() - kNorm.size()) : owner;
}

std::string group_of(const std::string& layer) { return layer.substr(0, layer.find('.')); }

struct Layer {
  std::string name;
  std::vector<const nn::Parameter*> parameters;
};

std::vector<Layer> layers_of(const nn::Parameters& parameters) {
  std::vector<Layer> layers;
  for (const nn::Parameter& parameter : parameters.all()) {
    if (layers.empty() || layers.back().name != layer_of(parameter.name)) layers.push_back({layer_of(parameter.name)});
    layers.back().parameters.push_back(&parameter);
  }
  return layers;
}

// The weights' tensors for a layer. If only they have a batch norm, it is folded into the convolution; if only the
// model has one, it starts as the convolution's bias. Either way the layer predicts as it did.
nn::NamedTensors offered_for(const Layer& layer, const nn::NamedTensors& tensors) {
  nn::NamedTensors offered;
  for (const auto& [name, tensor] : tensors) {
    if (layer_of(name) == layer.name) offered[name.substr(layer.name.size() + 1)] = tensor;
  }
  const auto has = [&](auto... names) { return (offered.contains(names) && ...); };
  const bool wants_norm = layer.parameters.back()->name.starts_with(layer.name + std::string(kNorm));
  if (!wants_norm && has("weight", "norm.weight", "norm.bias", "norm.mean", "norm.variance")) {
    const nn::StoredNorm norm{offered["norm.weight"], offered["norm.bias"], offered["norm.mean"],
                              offered["norm.variance"]};
    std::tie(offered["weight"], offered["bias"]) = norm.fold_into(offered["weight"]);
  } else if (wants_norm && has("bias")) {
    const at::Tensor bias = offered["bias"];
    offered.insert({{"norm.weight", at::ones_like(bias)},
                    {"norm.bias", bias},
                    {"norm.mean", at::zeros_like(bias)},
                    {"norm.variance", at::ones_like(bias)}});
  }
  return offered;
}

// The layer's tensors, or none and the reason.
struct Fit {
  nn::NamedTensors tensors;
  std::string obstacle;
};

// The old classes keep their parts of a parameter, and the new ones start as usual. Undefined if the tensor differs in
// more than its number of classes.
at::Tensor with_new_classes(const at::Tensor& old, const nn::Parameter& parameter, const Kinship& kinship,
                            int64_t classes, int64_t seed) {
  const int64_t old_classes = std::ssize(kinship.joined_classes);
  for (int64_t axis = 0; axis < old.dim(); ++axis) {
    std::vector<int64_t> grown = old.sizes().vec();
    grown[axis] = grown[axis] / old_classes * classes;
    if (old.size(axis) % old_classes != 0 || grown != parameter.shape) continue;
    return parameter.first(seed)
        .unflatten(axis, {classes, -1})
        .index_copy(axis, at::tensor(kinship.joined_classes), old.unflatten(axis, {old_classes, -1}))
        .flatten(axis, axis + 1);
  }
  return {};
}

Fit fit(const Layer& layer, const store::Weights& weights, const Kinship& kinship, int64_t classes, int64_t seed) {
  const nn::NamedTensors offered = offered_for(layer, weights.tensors);
  Fit result;
  for (const nn::Parameter* parameter : layer.parameters) {
    const auto found = offered.find(parameter->name.substr(layer.name.size() + 1));
    if (found == offered.end()) return {{}, fmt::format("they have no {}", parameter->name)};
    if (parameter->per_class && !kinship.joined_classes.empty()) {
      const at::Tensor joined = with_new_classes(found->second, *parameter, kinship, classes, seed);
      if (joined.defined()) result.tensors[parameter->name] = joined;
      if (joined.defined()) continue;
    }
    if (found->second.sizes() != parameter->shape) {
      return {{},
              fmt::format("their {} has the shape {}, and the model's {}", parameter->name, found->second.sizes().vec(),
                          parameter->shape)};
    }
    if (parameter->per_class && !kinship.same_classes && kinship.joined_classes.empty())
      return {{}, "the classes differ"};
    result.tensors[parameter->name] = found->second;
  }
  return result;
}

// "extractor (6 layers), primary"
std::string summary_of(const std::vector<std::string>& layers) {
  std::vector<std::string> parts;
  for (auto first = layers.begin(); first != layers.end();) {
    const auto last = std::find_if(first, layers.end(),
                                   [&](const std::string& layer) { return group_of(layer) != group_of(*first); });
    parts.push_back(last - first == 1 ? *first : fmt::format("{} ({} layers)", group_of(*first), last - first));
    first = last;
  }
  return parts.empty() ? "nothing" : fmt::format("{}", fmt::join(parts, ", "));
}

// Takes the `loaded` layers from `tensors`, and sets their rates.
Transfer load_layers(const nn::NamedTensors& tensors, const std::vector<std::string>& loaded,
                     store::Classifier& classifier, const config::Options& options) {
  models::Model& model = *classifier.model;
  const store::TransferRates rates =
      classifier.transfer_rates.value_or(store::TransferRates{options.transfer_rate, options.transfer_rate});
  Transfer result{.backbone_is_frozen = options.freeze};
  const std::vector<std::string> blocks = model.backbone->blocks;
  if (options.freeze && options.unfreeze > std::ssize(blocks))
    throw UsageError("unfreeze must be at most {} for this backbone", blocks.size());
  bool is_thawed = false;
  for (const Layer& layer : layers_of(model.parameters)) {
    is_thawed |= options.freeze && options.unfreeze > 0 &&
                 (layer.name + ".").starts_with(blocks[blocks.size() - options.unfreeze]);
    const bool in_backbone = group_of(layer.name) == model.backbone->group;
    if (std::ranges::count(loaded, layer.name) == 0) {
      result.backbone_is_frozen &= !in_backbone;
      continue;
    }
    const bool frozen = in_backbone && options.freeze && !is_thawed;
    for (const nn::Parameter* parameter : layer.parameters) {
      if (!tensors.contains(parameter->name))
        throw Error("the run's model does not fit its config.json: it has no {}", parameter->name);
      result.tensors[parameter->name] = tensors.at(parameter->name);
      if (frozen) result.frozen.insert(parameter->name);
      model.parameters.scale_lr(parameter->name, frozen ? 0 : in_backbone ? rates.backbone : rates.head);
    }
  }
  return result;
}

}  // namespace

std::string describe_transfer(const store::TransferredLayers& layers, bool frozen) {
  return fmt::format("  loaded        {}{}\n  left          {}\n  started anew  {}", summary_of(layers.loaded),
                     frozen ? "; the backbone's are frozen" : "", summary_of(layers.left), summary_of(layers.started));
}

Transfer transfer(const store::Weights& weights, const Kinship& kinship, store::Classifier& classifier,
                  const config::Options& options) {
  store::TransferredLayers layers;
  nn::NamedTensors fitting;
  bool backbone_fits = false;
  std::string backbone_obstacle;
  for (const Layer& layer : layers_of(classifier.model->parameters)) {
    const bool in_backbone = group_of(layer.name) == classifier.model->backbone->group;
    // On a pretrained backbone, a head learns other classes best from nothing. One that is cross-fitted must do so.
    const bool is_of_other_head = weights.is_pretrained &&
                                  ((!kinship.same_classes && kinship.joined_classes.empty()) || options.cross_fit) &&
                                  !in_backbone && layer.name != "input";
    const auto [tensors, obstacle] =
        is_of_other_head ? Fit() : fit(layer, weights, kinship, std::ssize(classifier.classes()), options.seed);
    (tensors.empty() ? layers.started : layers.loaded).push_back(layer.name);
    if (in_backbone && backbone_obstacle.empty()) backbone_obstacle = obstacle;
    backbone_fits |= in_backbone && !tensors.empty();
    fitting.insert(tensors.begin(), tensors.end());
  }
  if (!backbone_fits) {
    throw Error("nothing in the weights {} fits the backbone of this {}: {}", weights.name, classifier.preset->name,
                backbone_obstacle);
  }
  std::set<std::string> left;
  for (const auto& [name, tensor] : weights.tensors) left.insert(layer_of(name));
  for (const std::string& layer : layers.loaded) left.erase(layer);
  layers.left = {left.begin(), left.end()};
  classifier.transferred = layers;
  classifier.has_pretrained_backbone = weights.is_pretrained && backbone_obstacle.empty();
  if (kinship.pace && layers.started.empty()) {
    // A pretrained backbone's low rate is for itself. A head goes on at the rate at which it began, unless its
    // strong decay would then make it forget.
    const double rate = *kinship.pace * options.transfer_rate;
    classifier.transfer_rates = {rate, !weights.is_pretrained ? rate : options.head == "depths" ? *kinship.pace : 1};
  }
  return load_layers(fitting, layers.loaded, classifier, options);
}

Transfer transfer_again(const nn::NamedTensors& tensors, store::Classifier& classifier,
                        const config::Options& options) {
  return classifier.transferred ? load_layers(tensors, classifier.transferred->loaded, classifier, options)
                                : Transfer();
}

}  // namespace flashcaps::train
