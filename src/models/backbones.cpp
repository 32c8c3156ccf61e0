#include "models/backbones.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include "ops/feature_maps/feature_maps.h"

namespace flashcaps::models {

ConvStack::ConvStack(std::string group, const Task& task) {
  this->group = std::move(group);
  shape = {task.channels, task.size};
}

void ConvStack::add(nn::Parameters& parameters, const std::string& name, const nn::ConvOptions& options, bool pooled) {
  const nn::Conv& conv =
      layers_.emplace_back(nn::Conv(parameters, name.empty() ? group : group + "." + name, options), pooled).first;
  shape = {options.outputs, {conv.output_side(shape.size.height), conv.output_side(shape.size.width)}};
  activation = options.activation;
  floats_per_image += static_cast<double>(shape.count()) * ((options.batch_norm ? 2 : 1) + (options.pool ? 6 : 0));
  if (pooled) shape.size = {shape.size.height / 2, shape.size.width / 2};
}

at::Tensor ConvStack::operator()(const at::Tensor& images, nn::Mode mode) const {
  at::Tensor x = images;
  for (const auto& [conv, pooled] : layers_) x = pooled ? ops::max_pool(conv(x, mode), false) : conv(x, mode);
  return x;
}

Setting activation_setting(ops::Activation preset) {
  Setting setting = Setting::choice("activation", {"relu", "elu"}, "after each convolution");
  if (preset == ops::Activation::kElu) setting = Setting::choice(setting.name, {"elu", "relu"}, setting.help);
  return setting;
}

ops::Activation chosen_activation(const Settings& settings) {
  return settings.text("activation") == "elu" ? ops::Activation::kElu : ops::Activation::kRelu;
}

Schema extractor_settings(int64_t stages) {
  return {Setting::integer("stages", stages, 1, 3, "the extractor's stages of three convolutions")
              .only_with("backbone", "extractor"),
          Setting::integer("width", 64, 1, 1e5, "channels of its first stage; the others have 4 and 8 times as many")
              .only_with("backbone", "extractor"),
          activation_setting(ops::Activation::kElu),
          Setting::on_off("batch_norm", false, "after each of the extractor's convolutions")
              .only_with("backbone", "extractor")};
}

std::unique_ptr<Backbone> make_extractor(nn::Parameters& parameters, const Task& task, const Settings& settings) {
  constexpr std::array kWidening{1, 4, 8};
  auto stack = std::make_unique<ConvStack>("extractor", task);
  for (int64_t stage = 0; stage < settings.integer("stages"); ++stage) {
    for (int layer = 0; layer < 3; ++layer) {
      stack->add(parameters, fmt::format("{}.{}", stage, layer),
                 nn::hidden_conv(stack->shape.channels, settings.integer("width") * kWidening.at(stage), 3,
                                 chosen_activation(settings), settings.on("batch_norm")),
                 layer == 2);
    }
  }
  return stack;
}

Schema cnn_settings(int64_t width) {
  return {Setting::integer("width", width, 1, 1e5, "channels of the first of three convolutions; each doubles"),
          Setting::on_off("batch_norm", true, "after each convolution")};
}

std::unique_ptr<Backbone> make_cnn(nn::Parameters& parameters, const Task& task, const Settings& settings,
                                   PoolPlace pool) {
  auto stack = std::make_unique<ConvStack>("cnn", task);
  for (int layer = 0; layer < 3; ++layer) {
    nn::ConvOptions options = nn::hidden_conv(stack->shape.channels, settings.integer("width") << layer, 3,
                                              ops::Activation::kRelu, settings.on("batch_norm"));
    options.pool = pool == PoolPlace::kBeforeNorm;
    stack->add(parameters, std::to_string(layer), options, !options.pool);
  }
  return stack;
}

}  // namespace flashcaps::models
