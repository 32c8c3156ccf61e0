// In a build without the CPU's kernels, CPU tensors are fused only when the host stands in for the device.
#include <torch/library.h>

#include "ops/dynamic_routing/fused.h"

#ifdef FLASHCAPS_WITHOUT_HIGHWAY
namespace flashcaps::ops {

TORCH_LIBRARY_IMPL(flashcaps, CPU, library) {
  implement_routing<routing_forward_cuda, routing_backward_cuda>(library);
  library.impl("_vote_sums", &vote_sums_cuda);
  library.impl("_vote_agreement", &vote_agreement_cuda);
  library.impl("_vote_gradients", &vote_gradients_cuda);
}

}  // namespace flashcaps::ops
#endif
