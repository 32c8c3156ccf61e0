#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps {

// Routing by agreement: u [B,N,Din], weight [N,K,Dout,Din] -> parent capsules [B,K,Dout]. Differentiable.
// Half-precision inputs are routed in fp32. Wrong shapes or types throw c10::ValueError.
at::Tensor dynamic_routing(const at::Tensor& u, const at::Tensor& weight, int64_t iterations = 3);

}  // namespace flashcaps
