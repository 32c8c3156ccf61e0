#include <ATen/ATen.h>
#include <torch/library.h>

#include "ops/support.h"
#include "ops/transformer/transformer.h"

namespace flashcaps::ops {

void IntegerTransformer::add(const FoldedBlock& block) {
  const auto rounded = [&](const Affine& layer) {
    return kernels::IntegerLayer(floats(layer.weight.contiguous()), floats(layer.bias.contiguous()),
                                 layer.weight.size(1), layer.weight.size(0), has_8_bits_, parallel_for);
  };
  blocks_.push_back({rounded(block.query_key_value), rounded(block.attention_output), rounded(block.widening),
                     rounded(block.narrowing)});
}

std::vector<at::Tensor> IntegerTransformer::operator()(const at::Tensor& tokens,
                                                       const std::vector<int64_t>& taps) const {
  std::vector<at::Tensor> tapped;
  std::vector<float*> outputs(taps.back());
  for (const int64_t tap : taps)
    outputs.at(tap - 1) = tapped.emplace_back(tokens.new_empty(tokens.sizes())).data_ptr<float>();
  kernels::run_transformer({std::span(blocks_).first(taps.back()), static_cast<float>(epsilon_), tokens.size(0),
                            tokens.size(1), floats(tokens.contiguous()), outputs},
                           parallel_for);
  return tapped;
}

// For tests. Each block has a weight and a bias for each of its four layers.
TORCH_LIBRARY_FRAGMENT(flashcaps, library) {
  library.def("_integer_transformer(Tensor tokens, Tensor[] layers, bool has_8_bits) -> Tensor",
              [](const at::Tensor& tokens, const std::vector<at::Tensor>& layers, bool has_8_bits) {
                IntegerTransformer transformer(has_8_bits, 1e-6);
                const auto layer = [&](size_t at) { return Affine{layers.at(at), layers.at(at + 1)}; };
                for (size_t at = 0; at < layers.size(); at += 8)
                  transformer.add({layer(at), layer(at + 2), layer(at + 4), layer(at + 6)});
                return transformer(tokens, {std::ssize(layers) / 8}).front();
              });
}

}  // namespace flashcaps::ops
