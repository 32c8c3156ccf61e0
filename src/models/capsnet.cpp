#include "models/capsnet.h"

#include <ATen/ATen.h>

#include "nn/capsules.h"

namespace flashcaps::models {
namespace {

// The paper's 9 from 27 pixels up. Smaller images get the largest odd size within a third of their side, since two 9×9
// kernels would leave few primary capsules or none.
int64_t kernel_size(const ImageSize& size) {
  return std::clamp<int64_t>((std::min(size.height, size.width) / 3 - 1) | 1, 3, 9);
}

// The convolutions' learning rates follow the size of their weights: the first has few inputs, the second very many.
class Capsnet final : public Model {
 public:
  Capsnet(const Task& task, const Settings& settings)
      : Model(task),
        task_(task),
        channels_(settings.integer("channels")),
        types_(settings.integer("primary_types")),
        dims_(settings.integer("primary_dims")),
        reconstruction_weight_(settings.number("reconstruction_weight")),
        features_(parameters, "features",
                  {.inputs = task.channels,
                   .outputs = channels_,
                   .kernel = kernel_size(task.size),
                   .activation = ops::Activation::kRelu,
                   .rate = 6}),
        primary_(parameters, "primary",
                 {.inputs = channels_,
                  .outputs = types_ * dims_,
                  .kernel = kernel_size(task.size),
                  .stride = 2,
                  .gain = 0.5,
                  .rate = 0.4}),
        routing_(parameters, "routing",
                 {children(), task.classes, dims_, settings.integer("class_dims"), settings.integer("iterations")}) {
    if (settings.on("decoder")) {
      decoder_.emplace(parameters, "decoder", task.classes, settings.integer("class_dims"),
                       task.channels * task.size.height * task.size.width);
    }
  }

  Output forward(const at::Tensor& images, bool with_intermediates) const override {
    const at::Tensor children = nn::primary_capsules(primary_(features_(normalise(images))), dims_);
    const at::Tensor capsules = routing_(children);
    Output output{at::linalg_vector_norm(capsules, 2, -1), capsules, {}};
    if (with_intermediates) {
      output.intermediates["couplings"] = routing_.couplings(children);
      if (decoder_) output.intermediates["reconstruction"] = (*decoder_)(capsules, {}).view_as(images);
    }
    return output;
  }

  std::vector<LossTerm> losses(const Output& output, const at::Tensor& images, const at::Tensor& labels,
                               double /*progress*/) const override {
    std::vector<LossTerm> terms{{"margin", nn::margin_loss(output.scores, labels)}};
    if (decoder_) {
      const at::Tensor error = ((*decoder_)(output.capsules, labels) - images.flatten(1)).square().sum(1).mean();
      terms.push_back({"reconstruction", reconstruction_weight_ * error});
    }
    return terms;
  }

  double floats_per_image() const override {
    const int64_t positions = features_.output_side(task_.size.height) * features_.output_side(task_.size.width);
    return 3 * static_cast<double>(positions * channels_) + 8 * static_cast<double>(children() * dims_);
  }

 private:
  int64_t children() const {
    const auto side = [&](int64_t pixels) { return primary_.output_side(features_.output_side(pixels)); };
    return side(task_.size.height) * side(task_.size.width) * types_;
  }

  Task task_;
  int64_t channels_;
  int64_t types_;
  int64_t dims_;
  double reconstruction_weight_;
  nn::Conv features_;
  nn::Conv primary_;
  nn::RoutedCapsules routing_;
  std::optional<nn::Decoder> decoder_;
};

}  // namespace

Family capsnet_family() {
  return {
      .name = "capsnet",
      .settings =
          {
              Setting::integer("channels", 256, 1, 1e6, "channels of the first convolution"),
              Setting::integer("primary_types", 32, 1, 1e5, "primary capsules at each position"),
              Setting::integer("primary_dims", 8, 1, 1024, "dimensions of a primary capsule"),
              Setting::integer("class_dims", 16, 1, 1024, "dimensions of a class capsule"),
              Setting::integer("iterations", 3, 1, 32, "routing iterations; 1 is uniform routing"),
              Setting::on_off("decoder", true, "reconstruct the image from its class capsule"),
              Setting::number("reconstruction_weight", 0.0005, 0, 1e3, "weight of the summed squared error"),
          },
      .score_kind = "length",
      .smallest_side = 8,
      .default_side = 32,
      .size_settings = "primary_types or channels",
      .build = [](const Task& task, const Settings& settings) -> std::unique_ptr<Model> {
        return std::make_unique<Capsnet>(task, settings);
      },
  };
}

}  // namespace flashcaps::models
