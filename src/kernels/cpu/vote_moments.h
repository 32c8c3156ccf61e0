// The pass over the children that EM and variational routing share. ops/vote_moments defines it.
#pragma once

#include "kernels/cpu/support.h"
#include "kernels/vote_shape.h"

namespace flashcaps::kernels {

// The inputs, or their gradients. All are contiguous.
template <class Float>
struct VoteArrays {
  Float* pose;        // [images,height,width,types,kPose]
  Float* activation;  // [images,height,width,types]
  Float* weight;      // [children,kPose,parents]
  Float* gaussians;   // [windows,kParentRows,parents]
};

// coordinates [children,2] -> moments [windows,kParentRows,parents]
void vote_moments_forward(const VoteShape& shape, const VoteArrays<const float>& inputs, const float* coordinates,
                          float* moments, ParallelFor parallel_for);

// grads.pose and grads.activation must be zero beforehand.
void vote_moments_backward(const VoteShape& shape, const VoteArrays<const float>& inputs, const float* coordinates,
                           const float* grad_moments, const VoteArrays<float>& grads, ParallelFor parallel_for);

}  // namespace flashcaps::kernels
