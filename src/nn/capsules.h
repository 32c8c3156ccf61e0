// Layers and losses of vector capsules. A label of -1 means that the image has none.
#pragma once

#include "nn/layers.h"

namespace flashcaps::nn {

// labels [B] -> [B,classes], with a row of zeros for -1.
at::Tensor indicators(const at::Tensor& labels, int64_t classes);

// Features [B,types × dims,H,W] -> squashed capsules [B,H × W × types,dims], in fp32.
at::Tensor primary_capsules(const at::Tensor& features, int64_t dims);

struct RoutingOptions {
  int64_t children;
  int64_t parents;
  int64_t in_dims;
  int64_t out_dims;
  int64_t iterations;
};

class RoutedCapsules {
 public:
  RoutedCapsules(Parameters& parameters, const std::string& name, const RoutingOptions& options);

  // [B,children,in_dims] -> [B,parents,out_dims]
  at::Tensor operator()(const at::Tensor& children) const;
  // -> [B,parents,children]. For looking at: it stores the votes.
  at::Tensor couplings(const at::Tensor& children) const;

 private:
  int64_t iterations_;
  const Parameter& weight_;
};

// What each position of a map sends to each parent: its children's couplings, weighted by their lengths.
// couplings [B,parents,H × W × types], children [B,H × W × types,dims] -> [B,parents,H,W]
at::Tensor coupling_map(const at::Tensor& couplings, const at::Tensor& children, int64_t height, int64_t width);

// Draws the image from one class capsule.
class Decoder {
 public:
  Decoder(Parameters& parameters, const std::string& name, int64_t classes, int64_t dims, int64_t pixels);

  // capsules [B,classes,dims], chosen [B] -> [B,pixels] in 0..1
  at::Tensor operator()(const at::Tensor& capsules, const at::Tensor& chosen) const;

 private:
  Linear first_;
  Linear second_;
  Linear last_;
};

// lengths [B,classes], labels [B] -> the mean over the batch, to which unlabelled images add nothing.
at::Tensor margin_loss(const at::Tensor& lengths, const at::Tensor& labels);
// The same for the logits of a linear head.
at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels);

}  // namespace flashcaps::nn
