#include <ATen/ATen.h>
#include <fmt/format.h>

#include <numbers>

#include "models/chain.h"
#include "models/families.h"
#include "ops/feature_maps/feature_maps.h"

namespace flashcaps::models {
namespace {

// [size,size]: the rows of the orthonormal cosine transform.
at::Tensor cosine_basis(int64_t size) {
  const at::Tensor index = at::arange(size, at::kFloat);
  const at::Tensor waves = at::outer(index, index + 0.5).mul(std::numbers::pi / static_cast<double>(size)).cos();
  return waves / at::linalg_vector_norm(waves, 2, 1, true);
}

// Neighbouring pixels and colours are so alike that a first layer learns slowly. A cosine transform over them parts
// them, and the batch norm after it evens them out. Each filter comes with its negative, so the activation loses
// nothing.
void set_whitening_filters(at::Tensor& weight) {
  const at::Tensor filters =
      at::kron(cosine_basis(weight.size(1)), at::kron(cosine_basis(weight.size(2)), cosine_basis(weight.size(3))));
  weight = at::cat({filters, -filters}).view(weight.sizes());
}

// As many outputs as there are inputs start as copies of them.
void pass_inputs_through(at::Tensor& weight) {
  const at::Tensor copies = weight.slice(0, 0, weight.size(1)).zero_();
  copies.select(3, 1).select(2, 1).fill_diagonal_(1);
}

// A convolution, perhaps a max-pool, batch norm and GELU.
class Unit {
 public:
  Unit(nn::Parameters& parameters, const std::string& name, const nn::ConvOptions& options, bool pooled)
      : conv_(parameters, name, options),
        // The whitening filters' variances are far below one, and a short run would end before they had come down.
        norm_(parameters, name + ".norm", options.outputs,
              {.momentum = nn::kQuickMomentum, .first_variance = options.rate == 0 ? 0.0 : 1.0}),
        pooled_(pooled) {}

  at::Tensor operator()(const at::Tensor& x, nn::Mode mode) const {
    const at::Tensor y = conv_(x, mode);
    // Rounding up keeps the edge, and costs nothing: the fast convolution works on whole tiles.
    return norm_.then_gelu(pooled_ ? ops::max_pool(y, true) : y, mode);
  }

 private:
  nn::Conv conv_;
  nn::BatchNorm norm_;
  bool pooled_;
};

// A whitening layer, then three stages. Each halves the side, and has a residual block of two convolutions.
class ResidualBackbone final : public Backbone {
 public:
  ResidualBackbone(nn::Parameters& parameters, const Task& task, const Settings& settings)
      : mirror_(settings.on("mirror")) {
    group = "residual";
    nn::ConvOptions stem{.inputs = task.channels, .outputs = 32, .kernel = 2, .bias = false, .orthogonal = true};
    // The many bands of a spectral image would need too many fixed filters, so it keeps learnt ones.
    if (8 * task.channels <= stem.outputs) {
      stem.outputs = 8 * task.channels;
      stem.rate = 0;
      stem.start = set_whitening_filters;
    }
    shape = {task.channels, {task.size.height - 1, task.size.width - 1}};
    add(parameters, "stem", stem, false);
    for (int stage = 0; stage < 3; ++stage) {
      for (int layer = 0; layer < 3; ++layer) {
        add(parameters, fmt::format("{}.{}", stage, layer),
            {.inputs = shape.channels,
             .outputs = settings.integer("width") << stage,
             .kernel = 3,
             .padding = 1,
             .bias = false,
             .orthogonal = true,
             .start = pass_inputs_through},
            layer == 0);
      }
    }
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override {
    if (!mirror_ || mode == nn::Mode::kTrain) return one_view(images, mode);
    return (one_view(images, mode) + one_view(images.flip(3), mode).flip(3)) / 2;
  }

 private:
  void add(nn::Parameters& parameters, const std::string& name, const nn::ConvOptions& options, bool pooled) {
    units_.emplace_back(parameters, group + "." + name, options, pooled);
    shape.channels = options.outputs;
    floats_per_image += static_cast<double>(shape.count()) * (pooled ? 3 : 4);
    if (pooled) shape.size = {(shape.size.height + 1) / 2, (shape.size.width + 1) / 2};
  }

  at::Tensor one_view(const at::Tensor& images, nn::Mode mode) const {
    // Every layer keeps its input's layout, and this one is the fast convolution's.
    at::Tensor x = units_[0](images.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2}), mode);
    for (size_t first = 1; first < units_.size(); first += 3) {
      x = units_[first](x, mode);
      x = x + units_[first + 2](units_[first + 1](x, mode), mode);
    }
    return x;
  }

  bool mirror_;
  std::vector<Unit> units_;
};

std::unique_ptr<Model> build_deep_capsnet(const Task& task, const Settings& settings) {
  constexpr double kSmoothing = 0.2;
  auto model = std::make_unique<Chain>(task);
  nn::Parameters& parameters = model->parameters;
  model->backbone = std::make_unique<ResidualBackbone>(parameters, task, settings);
  const int64_t channels = model->backbone->shape.channels;
  model->attention = nn::make_attention(settings.text("attention"), parameters, channels, ops::Activation::kRelu);
  const Pooling everywhere{{1, 1}};
  if (settings.text("head") == "linear") {
    model->head = make_linear_head(parameters, task, channels, everywhere, kSmoothing);
    return model;
  }
  // With this gain, a primary capsule of eight dimensions starts at a length of about two thirds.
  model->head =
      make_capsule_head(parameters, task, settings, everywhere,
                        {.inputs = channels, .kernel = 1, .batch_norm = true, .gain = 0.5, .orthogonal = true},
                        {.few_children = true, .smoothing = kSmoothing});
  return model;
}

}  // namespace

Family deep_capsnet_family() {
  return {
      .name = "deep-capsnet",
      .settings =
          joined({{Setting::integer("width", 64, 1, 1e5, "channels of the first of three stages; each doubles"),
                   Setting::choice("attention", {"cbam", "bam", "none"}, "after the last stage"),
                   Setting::choice("head", {"capsules", "linear"}, "linear shows what the capsules add"),
                   Setting::on_off("mirror", false, "predict from each image and its mirror image")
                       .only_with("augment", "flip", "shows the model mirror images that it has never learnt from")},
                  capsule_head_settings(false)}),
      .smallest_side = 8,
      .default_side = 32,
      .size_settings = "width or primary_types",
      .build = build_deep_capsnet,
      .run_presets = {{"lr", 0.003}},
      .evens_batches = true,
  };
}

}  // namespace flashcaps::models
