#pragma once

#include "base/random.h"
#include "nn/batch_norm.h"

namespace flashcaps::models {

struct Output {
  at::Tensor scores;               // [B,classes] in 0..1
  at::Tensor capsules;             // [B,classes,dims]; for a head with a linear term, what that sees, [B,1,features]
  nn::NamedTensors intermediates;  // Only for Mode::kInspect.
  at::Tensor logits;               // [B,classes], if the scores are their softmax or sigmoid
  at::Tensor code;                 // [B,dims], if the model has a global code
  nn::NamedTensors for_losses;     // What else the head's own losses need.
  at::Tensor maps;                 // As in tasks::Readings.
  // Of the pass that gave it, for a head that compares views.
  nn::Mode mode = nn::Mode::kPredict;
  std::vector<Random> draws;
  at::Tensor view_features;  // Unless the caller sets them, Model::losses() computes them.

  // The logits, or else the roots of the scores.
  at::Tensor own_logits() const { return logits.defined() ? logits : scores.add(1e-9).sqrt(); }
};

// Already weighted: the loss is the terms' sum.
struct LossTerm {
  std::string name;
  at::Tensor value;
};

}  // namespace flashcaps::models
