// Layers and losses of vector capsules. Labels are [B], or for several an image zeros and ones [B,classes]. With -1 an
// image has none.
#pragma once

#include "nn/layers.h"

namespace flashcaps::nn {

// -> [B,classes], with a row of zeros for -1.
at::Tensor indicators(const at::Tensor& labels, int64_t classes);
// -> [B]
inline at::Tensor is_labelled(const at::Tensor& labels) {
  return (labels.dim() == 1 ? labels : labels.select(1, 0)).ge(0);
}

// Features [B,types × dims,H,W] -> squashed capsules [B,H × W × types,dims], in fp32.
at::Tensor primary_capsules(const at::Tensor& features, int64_t dims);

// Adds "couplings" [B,parents,children], and "coupling_map" [B,parents,H,W]: what each position sends to each parent.
// strengths [B,H,W,types] weigh the couplings of the first children, which are those on the map.
void show_couplings(NamedTensors& shown, const at::Tensor& couplings, const at::Tensor& strengths);

// Draws the image from the chosen class capsules.
class Decoder {
 public:
  Decoder(Parameters& parameters, const std::string& name, int64_t classes, int64_t dims, int64_t pixels);

  // capsules [B,classes,dims], chosen as labels -> [B,pixels] in 0..1
  at::Tensor operator()(const at::Tensor& capsules, const at::Tensor& chosen) const;

 private:
  Linear first_;
  Linear second_;
  Linear last_;
};

// lengths [B,classes], labels [B] -> the mean over the batch, to which unlabelled images add nothing.
at::Tensor margin_loss(const at::Tensor& lengths, const at::Tensor& labels);
// The same for the logits of a linear head, which for several labels are each class's own. `smoothing` is the fraction
// of the target that is spread over all classes.
at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels, double smoothing);
// That, with the roots of the lengths for logits. It is least near the lengths that the margin loss asks for.
at::Tensor length_cross_entropy(const at::Tensor& lengths, const at::Tensor& labels, double smoothing);

}  // namespace flashcaps::nn
