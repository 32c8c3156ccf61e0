#pragma once

#include "models/model.h"
#include "nn/capsules.h"

namespace flashcaps::models {

// The decoder as part of a model. It draws from the label's capsule if there is one, and the winner's otherwise.
class Reconstruction {
 public:
  Reconstruction(nn::Parameters& parameters, const DataShape& data_shape, const ModelOptions& options, int64_t dims);

  // labels [B] -> [B,channels,height,width]
  at::Tensor operator()(const Output& output, const at::Tensor& labels) const;

  // Adds the intermediate "reconstruction", [B,channels,height,width]; and for the first image "variations",
  // [dims,steps,channels,height,width], with each dimension of its capsule moved down and up in turn.
  void show(Output& output) const;
  LossTerm loss(const Output& output, const at::Tensor& images, const at::Tensor& labels) const;

 private:
  DataShape data_shape_;
  double weight_;
  nn::Decoder decoder_;
};

}  // namespace flashcaps::models
