// Fused dynamic routing on contiguous fp32 arrays. No size may be zero.
#pragma once

#include "kernels/cpu/support.h"
#include "kernels/routing_shape.h"

namespace flashcaps::kernels {

// u [B,N,I], weight [N,K,O,I] -> output [B,K,O], and every iteration's sums before the squash [R,B,K,O],
// which are all that the backward needs besides the inputs.
void dynamic_routing_forward(const RoutingShape& shape, const float* u, const float* weight, float* output, float* sums,
                             ParallelFor parallel_for);

void dynamic_routing_backward(const RoutingShape& shape, const float* grad_output, const float* u, const float* weight,
                              const float* sums, float* grad_u, float* grad_weight, ParallelFor parallel_for);

}  // namespace flashcaps::kernels
