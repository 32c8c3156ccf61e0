#include <ATen/ATen.h>

#include <numbers>

#include "models/backbones/conv_stack.h"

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

// A whitening layer, then three stages. Each halves the side, and has a residual block of two convolutions.
class ResidualBackbone final : public ConvStack {
 public:
  ResidualBackbone(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options)
      : ConvStack("residual", data_shape), mirror_(options.mirror) {
    nn::ConvOptions stem{
        .inputs = shape.channels, .outputs = 32, .kernel = 2, .batch_norm = true, .gelu = true, .uses_muon = true};
    // The many bands of a spectral image would need too many fixed filters, so it keeps learnt ones.
    if (8 * shape.channels <= stem.outputs) {
      stem.outputs = 8 * shape.channels;
      stem.lr_scale = 0;
      stem.initialiser = set_whitening_filters;
    }
    add(parameters, "stem", stem);
    for (int stage = 0; stage < 3; ++stage) {
      for (int layer = 0; layer < 3; ++layer) {
        add(parameters, fmt::format("{}.{}", stage, layer),
            {.inputs = shape.channels,
             .outputs = options.width << stage,
             .kernel = 3,
             .padding = 1,
             .batch_norm = true,
             .gelu = true,
             .pool = layer == 0 ? nn::Pool::kBeforeNorm : nn::Pool::kNone,
             .pool_keeps_edge = true,  // That costs nothing: the fast convolution works on whole tiles.
             .uses_muon = true,
             .initialiser = pass_inputs_through});
      }
    }
  }

  at::Tensor operator()(const at::Tensor& images, nn::Mode mode) const override {
    if (!mirror_ || mode == nn::Mode::kTrain) return one_view(images, mode);
    return (one_view(images, mode) + one_view(images.flip(3), mode).flip(3)) / 2;
  }

 private:
  at::Tensor one_view(const at::Tensor& images, nn::Mode mode) const {
    // Every layer keeps its input's layout, and this one is the fast convolution's.
    at::Tensor x = layers_[0](images.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2}), mode);
    for (size_t first = 1; first < layers_.size(); first += 3) {
      x = layers_[first](x, mode);
      x = x + layers_[first + 2](layers_[first + 1](x, mode), mode);
    }
    return x;
  }

  bool mirror_;
};

}  // namespace

BackboneKind residual_backbone() { return {"residual", {Key::width, Key::mirror}, construct<ResidualBackbone>}; }

}  // namespace flashcaps::models
