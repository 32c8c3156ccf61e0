#pragma once

#include "store/classifier.h"

namespace flashcaps::eval {

// Where in each image a model finds the given class, on the grid of its feature map: the couplings of a head that
// routes positions, and for any other each position's features times their gradient. A map's peak is 1, unless nothing
// speaks for the class. features [B,C,H,W], classes [B] -> [B,H,W] in 0..1, on the CPU
at::Tensor evidence_maps(const store::Classifier& classifier, const at::Tensor& features, const at::Tensor& classes);

}  // namespace flashcaps::eval
