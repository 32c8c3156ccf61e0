#include <ATen/ATen.h>

#include "base/errors.h"
#include "models/backbones/conv_stack.h"
#include "models/families.h"
#include "models/reconstruction.h"
#include "nn/matrix_capsules.h"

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

class MatrixCapsnet final : public Model {
 public:
  MatrixCapsnet(const DataShape& data_shape, const ModelOptions& options, MatrixRouting routing)
      : Model(data_shape),
        routing_(routing),
        stem_(make_stem(parameters, data_shape, options)),
        primary_(parameters, "matrix.primary", options.channels, options.primary_types, 1, 1) {
    if (data_shape.several_labels && routing == MatrixRouting::kVariational)
      throw Error("vb-capsnet's scores sum to one, so it cannot give an image several labels; try --model em-capsnet");
    const int64_t children = options.primary_types;
    const int64_t types = options.hidden_types;
    const int64_t iterations = options.iterations;
    const ImageSize primary_size = stem_->shape.size;
    const int64_t kernel = std::min({kKernel, primary_size.height, primary_size.width});
    hidden_size_ = after_windows(primary_size, kernel);
    if (options.hidden == config::HiddenLayer::kRouted) {
      routed_ = std::make_unique<nn::RoutedConvCapsules>(
          parameters, "matrix.hidden", nn::MatrixRoutingOptions{routing, children, types, iterations}, kernel, kStride);
    } else {
      plain_ = std::make_unique<nn::ConvCapsules>(parameters, "matrix.hidden", children * nn::kMatrixCapsuleChannels,
                                                  types, kernel, kStride);
    }
    classes_ = std::make_unique<nn::ClassCapsules>(
        parameters, "classes", nn::MatrixRoutingOptions{routing, types, data_shape.classes, iterations},
        options.coordinates);
    if (options.decoder) reconstruction_.emplace(parameters, data_shape, options, 16);

    // An iteration keeps about a dozen values for each of a parent's dimensions.
    const auto floats = [](const ImageSize& size, int64_t capsules) {
      return static_cast<double>(size.height * size.width) * static_cast<double>(capsules * nn::kMatrixCapsuleChannels);
    };
    floats_per_image_ =
        2 * stem_->floats_per_image + 8 * floats(primary_size, children) +
        12 * static_cast<double>(iterations) * (floats(hidden_size_, types) + floats({1, 1}, data_shape.classes));
  }

  at::Tensor features(const at::Tensor& images, nn::Mode mode) const override { return hidden(images, mode).as_map(); }

  Output from_features(const at::Tensor& features, nn::Mode mode) const override {
    const MatrixCapsules children = MatrixCapsules::from_map(features);
    const MatrixCapsules classes = (*classes_)(children, mode);
    Output output{classes.activation.flatten(1), classes.pose.flatten(1, 3)};
    if (mode == nn::Mode::kInspect) {
      nn::show_couplings(output.intermediates, classes.couplings.flatten(1, 3), children.activation);
      if (reconstruction_) reconstruction_->show(output);
    }
    return output;
  }

  std::vector<LayerMass> mass(const at::Tensor& images) const override {
    const MatrixCapsules children = hidden(images, nn::Mode::kPredict);
    std::vector<LayerMass> layers;
    if (routed_) layers.push_back({"hidden", children.mass.flatten(0, 2)});
    layers.push_back({"classes", (*classes_)(children, nn::Mode::kPredict).mass.flatten(0, 2)});
    return layers;
  }

  std::vector<LossTerm> losses(const Output& output, const at::Tensor& images, const at::Tensor& labels,
                               double progress) const override {
    std::vector<LossTerm> terms{labels.dim() == 2
                                    ? LossTerm{"margin", nn::margin_loss(output.scores, labels)}
                                    : LossTerm{"spread", nn::spread_loss(output.scores, labels, progress)}};
    if (reconstruction_) terms.push_back(reconstruction_->loss(output, images, labels));
    return terms;
  }

  const Reconstruction* reconstruction() const override { return reconstruction_ ? &*reconstruction_ : nullptr; }
  std::string backbone_group() const override { return "matrix"; }
  ImageSize feature_size() const override { return hidden_size_; }
  std::string score_kind() const override { return routing_ == MatrixRouting::kEm ? "activation" : "share"; }
  double floats_per_image() const override { return floats_per_image_; }

 private:
  MatrixCapsules hidden(const at::Tensor& images, nn::Mode mode) const {
    const MatrixCapsules primary = primary_(at::leaky_relu((*stem_)(normalise(images), mode), kLeak), mode);
    return routed_ ? (*routed_)(primary, mode) : (*plain_)(primary, mode);
  }

  MatrixRouting routing_;
  std::unique_ptr<Backbone> stem_;
  nn::ConvCapsules primary_;
  std::unique_ptr<nn::ConvCapsules> plain_;
  std::unique_ptr<nn::RoutedConvCapsules> routed_;
  std::unique_ptr<nn::ClassCapsules> classes_;
  std::optional<Reconstruction> reconstruction_;
  ImageSize hidden_size_;
  double floats_per_image_;
};

template <MatrixRouting kRouting>
Family matrix_family(const char* name, config::HiddenLayer hidden) {
  const auto defaults = [=](config::Options& options) {
    options.channels = 32;
    options.hidden = hidden;
    options.iterations = 2;
    options.decoder = false;
  };
  return {.schema = {name,
                     {Key::matrix_stem, Key::channels, Key::primary_types, Key::hidden, Key::hidden_types,
                      Key::iterations, Key::coordinates, Key::decoder, Key::reconstruction_weight},
                     defaults},
          .size_settings = "primary_types or hidden_types",
          .build = [](const DataShape& data_shape, const ModelOptions& options) -> std::unique_ptr<Model> {
            return std::make_unique<MatrixCapsnet>(data_shape, options, kRouting);
          }};
}

}  // namespace

Family vb_capsnet_family() {
  return matrix_family<MatrixRouting::kVariational>("vb-capsnet", config::HiddenLayer::kPlain);
}
Family em_capsnet_family() { return matrix_family<MatrixRouting::kEm>("em-capsnet", config::HiddenLayer::kRouted); }

}  // namespace flashcaps::models
