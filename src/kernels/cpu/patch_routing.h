// Routing of each class over an image's patches. It reads the patches once each way, in fp32 or in half precision.
#pragma once

#include "kernels/cpu/support.h"

namespace flashcaps::kernels {

struct PatchRoutingCall {
  int64_t images;
  int64_t patches;
  int64_t channels;
  int64_t classes;
  const void* x;  // [images,patches,channels]
  bool is_half;
  int64_t patch_step;  // From one patch of x to the next, which may be more than its channels.
  float* votes;        // [images,patches,padded classes], written by the forward and read by the backward
};

// The classes of `votes` and of the weights are padded to a multiple of this.
inline constexpr int64_t kPaddedClasses = 16;

// weight [channels,padded classes] -> parts [images,patches,padded classes]
void patch_routing_forward(const PatchRoutingCall& call, const float* weight, float* parts, ParallelFor parallel_for);

// Turns `gradient` from that of the parts into that of the votes. grad_weight [classes,channels] may be null.
void patch_routing_backward(const PatchRoutingCall& call, float* gradient, float* grad_weight,
                            ParallelFor parallel_for);

}  // namespace flashcaps::kernels
