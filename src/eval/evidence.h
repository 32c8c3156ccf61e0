#pragma once

#include "store/classifier.h"

namespace flashcaps::eval {

inline bool maps_share_a_scale(const store::Classifier& classifier) {
  return classifier.calibration && classifier.calibration->map_scale > 0;
}

inline constexpr const char* kMeaningOfMaps =
    "0 is a place that adds nothing to the class's score, and 1 adds as much as the peak of a clear training image";

// Of a model whose maps share a scale, for all its classes. It can be traced. -> [B,classes,H,W], from 0
at::Tensor scaled_maps(const store::Classifier& classifier, const at::Tensor& features);

// Where in each image a model finds the given class. If its head shows each place's part in the score, that is the map,
// where it is positive; on a shared scale it may pass 1. Otherwise it is the couplings of a head that routes positions,
// or each position's features times their gradient, and its peak is 1 unless nothing speaks for the class.
// features [B,C,H,W], from Mode::kInspect; classes [B] -> [B,H,W], on the CPU
at::Tensor evidence_maps(const store::Classifier& classifier, const at::Tensor& features, const at::Tensor& classes);

}  // namespace flashcaps::eval
