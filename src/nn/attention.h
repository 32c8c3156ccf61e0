// Attention over a feature map's channels and positions.
#pragma once

#include <memory>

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

// `kind` is "cbam", "bam", or "none", which gives null. Hidden layers take `activation`.
std::unique_ptr<Attention> make_attention(const std::string& kind, Parameters& parameters, int64_t channels,
                                          ops::Activation activation);

}  // namespace flashcaps::nn
