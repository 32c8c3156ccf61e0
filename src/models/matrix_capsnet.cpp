// Matrix capsules, by variational or EM routing: the layers that stay a map, and the head.
#include "models/backbones/conv_stack.h"
#include "models/heads/head.h"
#include "nn/capsules.h"
#include "nn/matrix_capsules.h"
#include "tasks/losses.h"

namespace flashcaps::models {
namespace {

using nn::MatrixCapsules;
using nn::MatrixRouting;

constexpr int64_t kKernel = 5;
constexpr int64_t kStride = 2;
constexpr double kLeak = 0.02;
constexpr int64_t kSmallestDeepSide = 12;

ImageSize after_windows(const ImageSize& size, int64_t kernel) {
  return {(size.height - kernel) / kStride + 1, (size.width - kernel) / kStride + 1};
}

// Nothing is padded, so an object has the same features alone and beside another.
std::unique_ptr<Backbone> make_stem(nn::Parameters& parameters, const DataShape& data_shape,
                                    const ModelOptions& options) {
  auto stem = std::make_unique<ConvStack>("matrix.features", data_shape);
  const int64_t channels = options.channels;
  if (options.matrix_stem == config::MatrixStem::kPaper) {
    nn::ConvOptions conv = nn::hidden_conv(data_shape.channels, channels, kKernel, ops::Activation::kNone, false);
    conv.stride = kStride;
    conv.padding = 0;
    stem->add(parameters, "", conv);
    return stem;
  }
  if (std::min(data_shape.size.height, data_shape.size.width) < kSmallestDeepSide)
    throw UsageError("stem=deep needs an image_size of at least {}", kSmallestDeepSide);
  for (int layer = 0; layer < 3; ++layer) {
    const int64_t outputs = std::max<int64_t>(1, channels >> (2 - layer));
    nn::ConvOptions conv = nn::hidden_conv(stem->shape.channels, outputs, 3, ops::Activation::kRelu, true);
    conv.padding = 0;
    if (layer == 0) conv.pool = nn::Pool::kAfterActivation;
    stem->add(parameters, std::to_string(layer), conv);
  }
  return stem;
}

nn::MatrixRoutingOptions matrix_routing(const ModelOptions& options, int64_t types, int64_t parents) {
  return {options.routing == "em" ? MatrixRouting::kEm : MatrixRouting::kVariational, types, parents,
          options.iterations};
}

class MatrixBackbone final : public Backbone {
 public:
  MatrixBackbone(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options)
      : stem_(make_stem(parameters, data_shape, options)),
        primary_(parameters, "matrix.primary", options.channels, options.primary_types, 1, 1) {
    const MapShape primary{options.primary_types * nn::kMatrixCapsuleChannels, stem_->shape.size};
    const int64_t kernel = std::min({kKernel, primary.size.height, primary.size.width});
    if (options.hidden == config::HiddenLayer::kRouted) {
      routed_.emplace(parameters, "matrix.hidden", matrix_routing(options, options.primary_types, options.hidden_types),
                      kernel, kStride);
    } else {
      plain_.emplace(parameters, "matrix.hidden", primary.channels, options.hidden_types, kernel, kStride);
    }
    group = "matrix";
    shape = {options.hidden_types * nn::kMatrixCapsuleChannels, after_windows(primary.size, kernel)};
    // An iteration keeps about a dozen values for each of a parent's dimensions.
    floats_per_image = 2 * stem_->floats_per_image +
                       static_cast<double>(8 * primary.count() + 12 * options.iterations * shape.count());
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override {
    return hidden(images, mode).as_map();
  }
  std::vector<LayerMass> mass(const at::Tensor& images) const override {
    if (!routed_) return {};
    return {{"hidden", hidden(images, nn::Mode::kPredict).mass.flatten(0, 2)}};
  }

 private:
  MatrixCapsules hidden(const at::Tensor& images, nn::Mode mode) const {
    const MatrixCapsules primary = primary_(at::leaky_relu((*stem_)(images, mode), kLeak), mode);
    return routed_ ? (*routed_)(primary, mode) : plain_.value()(primary, mode);
  }

  std::unique_ptr<Backbone> stem_;
  nn::ConvCapsules primary_;
  std::optional<nn::ConvCapsules> plain_;
  std::optional<nn::RoutedConvCapsules> routed_;
};

class MatrixHead final : public Head {
 public:
  explicit MatrixHead(const Blueprint& blueprint)
      : Head(blueprint),
        classes_(blueprint.parameters, "classes",
                 matrix_routing(blueprint.options, blueprint.options.hidden_types, blueprint.outputs()),
                 blueprint.options.coordinates) {
    score_kind = blueprint.options.routing == "em" ? "activation" : "share";
    if (score_kind == "share" && !task.kind.classes_compete)
      throw Error("vb-capsnet's scores sum to one, so it cannot give an image several labels; try --model em-capsnet");
    add_decoder(blueprint, 16);
    has_unchanging_step = false;
    floats_per_image =
        static_cast<double>(12 * blueprint.options.iterations * blueprint.outputs() * nn::kMatrixCapsuleChannels);
  }

  Output operator()(const at::Tensor& features, nn::Mode mode) const override {
    const MatrixCapsules children = MatrixCapsules::from_map(features);
    const MatrixCapsules classes = classes_(children, mode);
    Output output{classes.activation.flatten(1), classes.pose.flatten(1, 3)};
    if (mode == nn::Mode::kInspect)
      nn::show_couplings(output.intermediates, classes.couplings.flatten(1, 3), children.activation);
    return output;
  }
  std::vector<LayerMass> mass(const at::Tensor& features) const override {
    return {{"classes", classes_(MatrixCapsules::from_map(features), nn::Mode::kPredict).mass.flatten(0, 2)}};
  }
  std::vector<LossTerm> losses(const Output& output, const at::Tensor& targets, double progress) const override {
    if (task.kind.classes_compete) return {{"spread", tasks::spread_loss(output.scores, targets, progress)}};
    return {{"margin", tasks::margin_loss(output.scores, targets)}};
  }

 private:
  nn::ClassCapsules classes_;
};

}  // namespace

std::unique_ptr<Backbone> make_matrix_backbone(nn::Parameters& parameters, const DataShape& data_shape,
                                               const ModelOptions& options) {
  return std::make_unique<MatrixBackbone>(parameters, data_shape, options);
}
std::unique_ptr<Head> matrix_head(const Blueprint& blueprint) { return std::make_unique<MatrixHead>(blueprint); }

}  // namespace flashcaps::models
