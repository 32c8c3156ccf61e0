// Attention over a feature map's channels and positions.
#pragma once

#include <memory>

#include "config/options.h"
#include "nn/layers.h"

namespace flashcaps::nn {

struct Attended {
  at::Tensor features;  // [B,C,H,W], gated
  at::Tensor gate;      // [B,1,H,W] or [B,C,H,W], in 0..1
};

class Attention {
 public:
  virtual ~Attention() = default;
  virtual Attended operator()(const at::Tensor& x, Mode mode) const = 0;
};

// Null for the kind "none". Hidden layers take `activation`.
std::unique_ptr<Attention> make_attention(config::Attention kind, Parameters& parameters, int64_t channels,
                                          ops::Activation activation);

}  // namespace flashcaps::nn
