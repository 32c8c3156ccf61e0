// What the layers of vector capsules share.
#pragma once

#include "nn/layers.h"

namespace flashcaps::nn {

// Features [B,types × dims,H,W] -> squashed capsules [B,H × W × types,dims], in fp32.
at::Tensor primary_capsules(const at::Tensor& features, int64_t dims);

// Adds "couplings" [B,parents,children], and "coupling_map" [B,parents,H,W]: what each position sends to each parent.
// strengths [B,H,W,types] weigh the couplings of the first children, which are those on the map.
void show_couplings(NamedTensors& shown, const at::Tensor& couplings, const at::Tensor& strengths);

}  // namespace flashcaps::nn
