#include "models/presets.h"

#include <set>

namespace flashcaps::models {
namespace {

// The keys of all these lists, each once and in the order of their declarations.
config::Keys joined(const std::vector<config::Keys>& lists) {
  std::set<Key> all;
  for (const config::Keys& keys : lists) all.insert(keys.begin(), keys.end());
  return {all.begin(), all.end()};
}

Preset matrix_preset(const char* name, const char* rule, const char* hidden_layer) {
  using enum Key;
  return {{name,
           {matrix_stem, channels, primary_types, hidden, hidden_types, iterations, coordinates, decoder,
            reconstruction_weight},
           {{routing, rule},
            {hidden, hidden_layer},
            {channels, 32},
            {iterations, 2},
            {decoder, false},
            {attention, "none"}}},
          "primary_types or hidden_types",
          {{"capsules", matrix_head}},
          make_matrix_backbone};
}

// A backbone and a linear layer.
Preset plain_preset(const char* name, const BackboneKind& backbone, config::Values defaults,
                    HeadMaker* head = linear_head) {
  defaults.insert({{Key::backbone, backbone.name}, {Key::attention, "none"}});
  return {{name, backbone.keys, defaults},
          std::ranges::count(backbone.keys, Key::width) > 0 ? "width" : "model=cnn",
          {{"capsules", head}}};
}

std::vector<Preset> make_presets() {
  using enum Key;
  const config::Keys of_capsules{primary_types, primary_dims,          class_dims, iterations, routing,
                                 decoder,       reconstruction_weight, attention};
  std::vector<config::Keys> of_any_backbone{of_capsules, {backbone, activation, head, routed, grid, pooling}};
  for (const BackboneKind& kind : backbones()) of_any_backbone.push_back(kind.keys);
  return {// Our own: a small residual backbone, attention, and capsules.
          {{"deep-capsnet",
            joined({residual_backbone().keys, of_capsules, {head}}),
            {{backbone, "residual"}, {activation, "relu"}, {head, "positions"}, {decoder, false}, {lr, 0.003}}},
           "width or primary_types",
           {{"capsules", pooled_capsules_head}, {"linear", smoothed_linear_head}},
           make_backbone,
           /*learns_without_labels=*/false,
           /*evens_batches=*/true},
          // Sabour et al.'s: one convolution, primary capsules, and dynamic routing.
          {{"capsnet",
            joined({of_capsules, {channels, activation, elu_gain, muon}}),
            {{activation, "relu"}, {attention, "none"}}},
           "primary_types or channels",
           {{"capsules", strided_capsules_head}},
           make_capsnet_stem},
          // Zhu and Song's: a deep backbone, attention, and capsules.
          {{"attention-capsnet", joined(of_any_backbone)}, "width or primary_types, or decoder=off"},
          // Bao et al.'s two networks, and the EM routing that they compare with.
          matrix_preset("vb-capsnet", "variational", "plain"),
          matrix_preset("em-capsnet", "em", "routed"),
          {{"infomax-capsnet",
            {form, width, batch_norm, code_dims, capsules, class_dims, iterations, routing, global_weight, local_weight,
             prior_weight, margin_weight, decoder, reconstruction_weight},
            {{backbone, "residual"}, {batch_norm, true}, {attention, "none"}, {lr, 0.003}}},
           "width, or decoder=off",
           {{"capsules", infomax_head}},
           make_infomax_encoder,
           /*learns_without_labels=*/true,
           /*evens_batches=*/true},
          // For signals: fixed filters, over whose segments of time each class routes.
          {{kPresetOfSignals,
            {filters, head},
            {{backbone, "filters"},
             {attention, "none"},
             {head, "depths"},
             {decoder, false},
             {freeze, true},
             {views, 1},
             {cross_fit, true},
             {batch_size, 32},
             {best_metric, "loss"}}},
           "filters or window",
           {},
           make_filter_bank},
          // The network that pretrains attention-capsnet's backbone, and three controls.
          plain_preset("extractor", extractor_backbone(), {{stages, 3}}),
          plain_preset("cnn", cnn_backbone(), {{width, 32}, {batch_norm, true}}, grid_linear_head),
          plain_preset("resnet18", resnet18_backbone(), {}),
          plain_preset("inception-v3", inception_v3_backbone(), {})};
}

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all = make_presets();
  return all;
}

}  // namespace

HeadMaker* Preset::head_named(const std::string& head) const {
  struct Row {
    std::string name;
    HeadMaker* make;
  };
  static const std::vector<Row> table{
#define HEAD(name) {#name, name##_head},
#include "models/heads/table.inc"
#undef HEAD
  };
  return own_heads.contains(head) ? own_heads.at(head) : find_named("head", head, table).make;
}

const std::vector<config::ModelSchema>& schemas() {
  static const std::vector<config::ModelSchema> all(presets().begin(), presets().end());
  return all;
}

const Preset& preset_named(std::string_view name) { return find_named("model", name, presets()); }

}  // namespace flashcaps::models
