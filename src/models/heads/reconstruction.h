#pragma once

#include "models/backbones/backbone.h"
#include "models/heads/output.h"

namespace flashcaps::models {

// The decoder. It draws the image from its label's capsule if it has one, and from the winner's otherwise.
class Reconstruction {
 public:
  // `inputs` are the values of all the class capsules.
  Reconstruction(nn::Parameters& parameters, const DataShape& image, int64_t inputs, double weight);

  // -> [B,channels,height,width]
  at::Tensor operator()(const Output& output, const at::Tensor& targets) const;
  // Adds the intermediate "reconstruction", [B,channels,height,width]; and for the first image "variations",
  // [dims,steps,channels,height,width], with each dimension of its capsule moved down and up in turn.
  void show(Output& output) const;
  LossTerm loss(const Output& output, const at::Tensor& images, const at::Tensor& targets) const;

  bool learns_from_winners = false;  // Whatever the labels.

 private:
  at::Tensor draw(const at::Tensor& capsules, const at::Tensor& chosen) const;

  DataShape image_;
  double weight_;
  nn::Linear first_, second_, last_;
};

}  // namespace flashcaps::models
