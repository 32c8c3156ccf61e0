#pragma once

#include <ATen/core/Tensor.h>

namespace flashcaps::ops {

// Each class routes over the patches: a patch votes weight · x, and the couplings are the softmax of a class's votes
// over the patches. Gives each patch's part in the class's score, which is its coupling times its vote.
// x [B,patches,channels], weight [classes,channels] -> [B,classes,patches]
// With a weight in fp32, x may be in half precision, as kept features are.
at::Tensor patch_routing(const at::Tensor& x, const at::Tensor& weight);

}  // namespace flashcaps::ops
